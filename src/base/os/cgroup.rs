//! The memory limit of the container that the process runs in.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::file::{join, read_text};
use super::system;
use crate::base::error::Error;
use crate::base::fallible::try_to_string;

/// The tightest limit of this process's cgroup and its ancestors, if one is below the size of RAM.
pub(crate) fn memory_limit() -> io::Result<Option<usize>> {
    Ok(limit_under(Path::new("/"))?.filter(|&limit| limit < system::ram()))
}

fn limit_under(root: &Path) -> io::Result<Option<usize>> {
    // A file that is absent or hidden sets no limit. One that cannot be read just now may set one.
    let read = |parts: &[&Path]| match read_text(&join([root].iter().chain(parts))?) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(String::new()),
        text => text,
    };
    let (groups, mounts) = (read(&["proc/self/cgroup".as_ref()])?, read(&["proc/self/mountinfo".as_ref()])?);
    let mut tightest = None;
    for Hierarchy { mount_point, mounted_group, group, limits } in
        mounts.lines().filter_map(|mount| hierarchy(mount, &groups))
    {
        let (mount_point, mounted_group) = (unescape(mount_point)?, unescape(mounted_group)?);
        for group in Path::new(group).strip_prefix(mounted_group).into_iter().flat_map(Path::ancestors) {
            for (file, label) in limits {
                let text = read(&[mount_point.as_ref(), group, file.as_ref()])?;
                let limit = text.lines().find_map(|line| line.strip_prefix(label)?.trim().parse::<usize>().ok());
                tightest = tightest.into_iter().chain(limit).min();
            }
        }
    }
    Ok(tightest)
}

/// The files that hold a group's limits, each with what comes before the number on its line.
type Limits = [(&'static str, &'static str); 2];

/// Above `memory.high` the kernel throttles the process, which for a cache is little better than killing it.
const V2_LIMITS: Limits = [("memory.max", ""), ("memory.high", "")];
/// The second covers ancestors that are not mounted. On ECS it is the only sign of a task's limit.
const V1_LIMITS: Limits = [("memory.limit_in_bytes", ""), ("memory.stat", "hierarchical_memory_limit ")];

/// A mounted tree of groups that can limit memory.
struct Hierarchy<'a> {
    mount_point: &'a str,
    mounted_group: &'a str,
    /// This process's.
    group: &'a str,
    limits: Limits,
}

/// `mount` reads `id parent device root mount-point ... - type source options`.
fn hierarchy<'a>(mount: &'a str, groups: &'a str) -> Option<Hierarchy<'a>> {
    let (place, kind) = mount.split_once(" - ")?;
    let (controller, limits) = match (kind.split(' ').next()?, kind.split(' ').nth(2)) {
        ("cgroup2", _) => ("", V2_LIMITS),
        ("cgroup", Some(options)) if lists(options, "memory") => ("memory", V1_LIMITS),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller).then_some(path)
    })?;
    let mut fields = place.split(' ').skip(3);
    let (mounted_group, mount_point) = (fields.next()?, fields.next()?.strip_prefix('/')?);
    Some(Hierarchy { mount_point, mounted_group, group, limits })
}

/// The kernel escapes these four in mountinfo. systemd writes a dash in a group's name as `\x2d`.
fn unescape(path: &str) -> Result<String, Error> {
    let mut path = try_to_string(path)?;
    for (escape, plain) in [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")] {
        let mut end = path.len();
        while let Some(at) = path[..end].rfind(escape) {
            path.replace_range(at..at + escape.len(), plain);
            end = at;
        }
    }
    Ok(path)
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|item| item == name)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn limit_with(name: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Option<usize> {
        let root = std::env::temp_dir().join(format!("kvcache-cgroup-{name}-{}", std::process::id()));
        for (path, text) in files {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = limit_under(&root).unwrap();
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
    fn v1_sees_the_limit_of_an_ancestor_that_is_not_mounted() {
        let files = [
            ("proc/self/cgroup", "4:memory:/ecs/task/app\n"),
            ("proc/self/mountinfo", "31 24 0:27 /ecs/task/app /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "cache 10\nhierarchical_memory_limit 536870912\nhierarchical_memsw_limit 1073741824\ntotal_rss 20\n",
            ),
        ];
        assert_eq!(limit_with("ecs", &files), Some(512 << 20));
    }

    #[test]
    fn v2_takes_the_lower_of_high_and_max() {
        for (high, max, limit) in [("500", "max", 500), ("500", "900", 500), ("900", "700", 700), ("max", "800", 800)] {
            let files = [
                ("proc/self/cgroup", "0::/slice/app\n"),
                ("proc/self/mountinfo", V2_MOUNT),
                ("sys/fs/cgroup/slice/memory.high", high),
                ("sys/fs/cgroup/slice/app/memory.max", max),
            ];
            assert_eq!(limit_with("high", &files), Some(limit));
        }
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
