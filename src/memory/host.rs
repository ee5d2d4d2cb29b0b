//! Reads the limits that the system, a container or a scheduler puts on this process's memory.

use std::{
    fs,
    path::{Path, PathBuf},
};

const FALLBACK_BYTES: u64 = 4_000_000_000;

/// Where the figures come from. Tests point it at fixtures.
pub(super) struct Host {
    root: PathBuf,
    system_bytes: Option<u64>,
    variable: fn(&str) -> Option<String>,
}

/// What one version of cgroups calls things.
struct Names {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    page_cache: [&'static str; 2],
}

const V1: Names = Names {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    page_cache: ["total_inactive_file ", "total_active_file "],
};

const V2: Names = Names {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    page_cache: ["inactive_file ", "active_file "],
};

impl Host {
    pub fn real() -> Self {
        let ram = sysinfo::RefreshKind::nothing().with_memory(sysinfo::MemoryRefreshKind::nothing().with_ram());
        let system = sysinfo::System::new_with_specifics(ram).ok().filter(|system| system.total_memory() > 0);
        Self {
            root: "/".into(),
            system_bytes: system.map(|system| system.available_memory()),
            variable: |name| std::env::var(name).ok(),
        }
    }

    /// Knows only what this process's own files say, which is quick to learn.
    pub fn of_process() -> Self {
        Self { root: "/".into(), system_bytes: None, variable: |_| None }
    }

    pub fn usable_bytes(&self) -> u64 {
        let rooms = [self.system_bytes, self.cgroups(), self.slurm(), self.address_space()];
        if let Some(room) = rooms.into_iter().flatten().min() {
            return room - room / 10;
        }
        log::warn!("cannot tell how much memory is free, so assuming 4 GB; set {}", super::OVERRIDE);
        FALLBACK_BYTES
    }

    /// The least room in any cgroup from ours up to the root. Inside a container the path of our
    /// own may not exist, and the mount point stands for it.
    fn cgroups(&self) -> Option<u64> {
        let membership = fs::read_to_string(self.root.join("proc/self/cgroup")).ok()?;
        let room_along = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let names = match controllers {
                "" => &V2,
                _ if controllers.split(',').any(|name| name == "memory") => &V1,
                _ => return None,
            };
            let mount = self.root.join(names.mount);
            let groups = Path::new(path.trim_start_matches('/')).ancestors();
            groups.filter_map(|group| cgroup_room(&mount.join(group), names)).min()
        };
        membership.lines().filter_map(room_along).min()
    }

    /// Some clusters enforce an allocation by polling, with no cgroup to read.
    fn slurm(&self) -> Option<u64> {
        let number = |name| (self.variable)(name)?.trim().parse::<u64>().ok().filter(|&n| n > 0);
        let mebibytes = number("SLURM_MEM_PER_NODE").or_else(|| {
            let cpus = number("SLURM_CPUS_PER_TASK").or_else(|| number("SLURM_CPUS_ON_NODE"));
            number("SLURM_MEM_PER_CPU")?.checked_mul(cpus.unwrap_or(1))
        })?;
        Some(mebibytes.checked_mul(1 << 20)?.saturating_sub(self.own_bytes("VmRSS:")))
    }

    pub fn address_space(&self) -> Option<u64> {
        let limit = number_after(&self.root.join("proc/self/limits"), "Max address space")?;
        Some(limit.saturating_sub(self.own_bytes("VmSize:")))
    }

    fn own_bytes(&self, key: &str) -> u64 {
        number_after(&self.root.join("proc/self/status"), key).unwrap_or(0).saturating_mul(1024)
    }
}

/// The limit less what is in use. Page cache counts as free, because the kernel gives it up.
fn cgroup_room(group: &Path, names: &Names) -> Option<u64> {
    let limit = names.limits.iter().filter_map(|name| number_after(&group.join(name), "")).min()?;
    let usage = number_after(&group.join(names.usage), "").unwrap_or(0);
    let stat = group.join("memory.stat");
    let cache: u64 = names.page_cache.iter().filter_map(|key| number_after(&stat, key)).sum();
    Some(limit.saturating_sub(usage.saturating_sub(cache)))
}

/// The number that follows `key` at the start of a line. Words such as `max` give `None`.
fn number_after(file: &Path, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

pub(super) const OVERRIDE: &str = "STILLVOX_HOST_MEMORY";

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// The usable bytes on a 1 TiB host that has these files and variables.
    fn usable(files: &[(&str, &str)], variable: fn(&str) -> Option<String>) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Host { root: root.path().into(), system_bytes: Some(1 << 40), variable }.usable_bytes()
    }

    fn less_reserve(bytes: u64) -> u64 {
        bytes - bytes / 10
    }

    #[test]
    fn a_v2_limit_on_a_parent_group_binds_and_page_cache_is_free() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "2147483648\n"),
            ("sys/fs/cgroup/job/memory.current", "2147483648\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 1073741824\nactive_file 0\n"),
        ];
        assert_eq!(usable(&files, |_| None), less_reserve(GIB));
    }

    #[test]
    fn a_v1_limit_binds_in_a_container_that_cannot_see_its_own_path() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n"),
        ];
        assert_eq!(usable(&files, |_| None), less_reserve(2 * GIB));
    }

    #[test]
    fn slurm_allocations_bind() {
        let per_node = |name: &str| (name == "SLURM_MEM_PER_NODE").then(|| "4096".into());
        assert_eq!(usable(&[], per_node), less_reserve(4 * GIB));
        let per_cpu = |name: &str| match name {
            "SLURM_MEM_PER_NODE" => Some("0".into()),
            "SLURM_MEM_PER_CPU" => Some("1024".into()),
            "SLURM_CPUS_ON_NODE" => Some("3".into()),
            _ => None,
        };
        assert_eq!(usable(&[], per_cpu), less_reserve(3 * GIB));
    }

    #[test]
    fn an_address_space_limit_binds() {
        let files = [
            ("proc/self/limits", "Max address space   3221225472   unlimited   bytes\n"),
            ("proc/self/status", "VmSize:\t 1048576 kB\n"),
        ];
        assert_eq!(usable(&files, |_| None), less_reserve(2 * GIB));
    }

    #[test]
    fn with_no_limit_the_system_figure_stands_and_with_no_figure_the_fallback() {
        assert_eq!(usable(&[], |_| None), less_reserve(1 << 40));
        let root = tempfile::tempdir().unwrap();
        let blind = Host { root: root.path().into(), system_bytes: None, variable: |_| None };
        assert_eq!(blind.usable_bytes(), 4_000_000_000);
    }
}
