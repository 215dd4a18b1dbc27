//! Values that show whose they are, and that they are whole.
//!
//! A value is one or more runs, so appending one to another gives a third. A run begins with a
//! word that names its key, its length and a random stamp, and each later word follows from that.
//! They repeat, so that they can be compressed.

use fastrand::Rng;

fn word_at(first: usize, position: usize) -> [u8; 8] {
    (first ^ (position / 4)).to_le_bytes()
}

/// Fills `value`, which is a whole number of words.
pub fn seal(id: usize, value: &mut [u8], random: &mut Rng) {
    let words = value.as_chunks_mut().0;
    let first = id << 40 | words.len() << 20 | random.usize(..1 << 20);
    words.iter_mut().enumerate().for_each(|(position, word)| *word = word_at(first, position));
}

pub fn sealed(id: usize, words: usize, random: &mut Rng) -> Vec<u8> {
    let mut value = vec![0; 8 * words];
    seal(id, &mut value, random);
    value
}

#[track_caller]
pub fn check(id: usize, value: &[u8]) {
    let (mut words, rest) = value.as_chunks();
    assert!(rest.is_empty() && !words.is_empty(), "key {id} has a value of {} bytes", value.len());
    while let Some(&first) = words.first() {
        let first = usize::from_le_bytes(first);
        let len = (first >> 20) % (1 << 20);
        assert!(first >> 40 == id && (1..=words.len()).contains(&len), "key {id} has a value that begins {first:#x}");
        let run = words.split_off(..len).unwrap();
        assert!(run.iter().enumerate().all(|(at, word)| *word == word_at(first, at)), "key {id} has a torn value");
    }
}
