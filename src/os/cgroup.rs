//! The memory limit of the container that the process runs in.

use std::fs;
use std::path::Path;

use super::system;

/// The tightest limit of this process's cgroup and its ancestors, if one is below the size of RAM.
pub(crate) fn memory_limit() -> Option<usize> {
    limit_under(Path::new("/")).filter(|&limit| limit < system::ram())
}

fn limit_under(root: &Path) -> Option<usize> {
    // The name of some unrelated mount may not be UTF-8.
    let read = |path| fs::read(root.join(path)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (groups, mounts) = (read("proc/self/cgroup")?, read("proc/self/mountinfo")?);
    mounts.lines().filter_map(|mount| limit_in_mount(root, mount, &groups)).min()
}

/// `mount` reads `id parent device root mount-point ... - type source options`.
fn limit_in_mount(root: &Path, mount: &str, groups: &str) -> Option<usize> {
    let (place, kind) = mount.split_once(" - ")?;
    let (controller, file) = match *kind.split(' ').collect::<Vec<_>>() {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller).then_some(Path::new(path))
    })?;
    let mut fields = place.split(' ').skip(3).map(unescape);
    let (mounted_group, mount_point) = (fields.next()?, root.join(fields.next()?.strip_prefix('/')?));
    let limit_of = |group| fs::read_to_string(mount_point.join(group).join(file)).ok()?.trim().parse().ok();
    group.strip_prefix(mounted_group).ok()?.ancestors().filter_map(limit_of).min()
}

/// The kernel escapes these four in mountinfo. systemd writes a dash in a group's name as `\x2d`.
fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|item| item == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(name: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Option<usize> {
        let root = std::env::temp_dir().join(format!("kvcache-cgroup-{name}-{}", std::process::id()));
        for (path, text) in files {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = limit_under(&root);
        fs::remove_dir_all(root).unwrap();
        limit
    }

    const V2_MOUNT: &str = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

    #[test]
    fn v2_takes_the_tightest_ancestor() {
        let files = [
            ("proc/self/cgroup", "0::/pod/app/worker\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/pod/memory.max", "1000\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "2000\n"),
            ("sys/fs/cgroup/pod/app/worker/memory.max", "max\n"),
        ];
        assert_eq!(limit_with("v2", &files), Some(1000));
    }

    #[test]
    fn v1_inside_a_container_sees_its_group_at_the_mount_point() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n"),
            ("proc/self/mountinfo", "31 24 0:27 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
        ];
        assert_eq!(limit_with("v1", &files), Some(3000));
    }

    #[test]
    fn odd_names_among_the_mounts_hide_no_limit() {
        let mounts = b"29 1 8:1 / /media/caf\xe9 rw - vfat /dev/sdb1 rw\n\
            30 24 0:26 /web\\134x2d1.scope /my\\040groups rw - cgroup2 cgroup2 rw\n";
        let files: [(_, &[u8]); _] = [
            ("proc/self/cgroup", b"0::/web\\x2d1.scope\n"),
            ("proc/self/mountinfo", mounts),
            ("my groups/memory.max", b"4000\n"),
        ];
        assert_eq!(limit_with("odd", &files), Some(4000));
    }

    #[test]
    fn max_is_no_limit() {
        let files =
            [("proc/self/cgroup", "0::/\n"), ("proc/self/mountinfo", V2_MOUNT), ("sys/fs/cgroup/memory.max", "max\n")];
        assert_eq!(limit_with("none", &files), None);
    }
}
