//! How often the CPU quota of our control group, and so of the program's, runs out.

use std::fs;
use std::path::{Path, PathBuf};

use lanescope_channel::clock::host_ns;
use lanescope_model::rows::Unit;

use crate::reading::{Outbox, Subject};
use crate::series::Level;

pub(crate) struct Quota {
    /// The `cpu.stat` of each group with a limit, and its periods and throttled periods when it was last read.
    groups: Vec<(PathBuf, [u64; 2])>,
    level: Level,
}

impl Quota {
    pub(crate) fn new() -> Self {
        Self::of(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), Path::new("/sys/fs/cgroup"))
    }

    /// A group above ours limits it too. A container sees its own group as the root, whatever its name.
    fn of(memberships: &str, mount: &Path) -> Self {
        let folders = memberships.lines().filter_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let is_for_cpu = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
            let groups = Path::new(group.trim_start_matches('/')).ancestors();
            is_for_cpu.then(|| groups.map(move |group| mount.join(controllers).join(group)))
        });
        let has_limit = |folder: &PathBuf| {
            let limits = ["cpu.max", "cpu.cfs_quota_us"].map(|name| fs::read_to_string(folder.join(name)));
            limits.iter().flatten().any(|limit| limit.starts_with(|first: char| first.is_ascii_digit()))
        };
        let files = folders.flatten().filter(has_limit).map(|folder| folder.join("cpu.stat"));
        let groups = files.filter_map(|file| periods(&file).map(|periods| (file, periods))).collect();
        Self { groups, level: Level::new(Subject::Host, "CPU quota reached", Unit::Percent) }
    }

    pub(crate) fn poll(&mut self, outbox: &Outbox) {
        let percents = self.groups.iter_mut().filter_map(|(file, before)| {
            let [all, throttled] = periods(file)?;
            let [all_before, throttled_before] = std::mem::replace(before, [all, throttled]);
            Some(
                (100 * throttled.saturating_sub(throttled_before))
                    .checked_div(all.checked_sub(all_before)?)
                    .unwrap_or(0),
            )
        });
        self.level.update(host_ns(), percents.max(), outbox);
    }
}

fn periods(file: &Path) -> Option<[u64; 2]> {
    let text = fs::read_to_string(file).ok()?;
    let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
    Some([count("nr_periods ")?, count("nr_throttled ")?])
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::Reading;

    #[test]
    fn the_share_of_throttled_periods_is_that_of_whichever_group_has_a_limit() {
        let versions = [
            ("0::/jobs/ours\n", "jobs", "cpu.max", "200000 100000\n", Some(75)),
            (
                "5:memory:/x\n4:cpu,cpuacct:/docker/1f\n",
                "cpu,cpuacct",
                "cpu.cfs_quota_us",
                "50000\n",
                Some(75),
            ),
            ("0::/\n", "", "cpu.max", "max 100000\n", None),
            ("4:cpu:/\n", "cpu", "cpu.cfs_quota_us", "-1\n", None),
        ];
        for (memberships, group, limit, value, expected) in versions {
            let mount = tempfile::tempdir().unwrap();
            let folder = mount.path().join(group);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(limit), value).unwrap();
            let count = |all, throttled| {
                fs::write(
                    folder.join("cpu.stat"),
                    format!("usage_usec 9\nnr_periods {all}\nnr_throttled {throttled}\n"),
                )
            };
            count(10, 1).unwrap();
            let (mut quota, (sender, readings)) = (Quota::of(memberships, mount.path()), mpsc::channel());
            count(14, 4).unwrap();
            quota.poll(&Outbox::new(sender));
            let percent = |reading| if let Reading::Metric { value, .. } = reading { value } else { -1 };
            assert_eq!(readings.try_recv().ok().map(percent), expected, "{memberships}");
        }
    }
}
