use super::*;

#[test]
fn a_planted_file_outlasts_the_unsynced_one_that_it_replaces() {
    for seed in 0..20 {
        let disk = SimDisk::new(seed);
        disk.open_writable("cache").unwrap();
        disk.put("cache", b"planted");
        if seed % 2 == 0 {
            disk.sync_dir("").unwrap();
        }
        assert_eq!(disk.reboot().files(), [("cache".into(), b"planted".into())]);
    }
}

#[test]
fn a_cut_is_aimed_at_a_sync_after_a_chosen_file_and_leaves_its_data_unsynced() {
    let disk = SimDisk::new(0);
    disk.count_from(|path| path == "second");
    disk.cut_power_after_syncs(1);
    let write = |path| {
        let file = disk.open_writable(path)?;
        file.write_at(b"data", 0)?;
        file.sync()
    };
    assert!(write("first").is_ok() && write("second").is_ok() && disk.take_strike().is_none());
    assert!(write("third").is_err());
    assert_eq!(disk.take_strike(), Some(Strike { fault: DiskFault::Power, path: "third".into() }));

    let next = disk.kill_process();
    next.open_writable("third").unwrap().sync().unwrap();
    next.sync_dir("").unwrap();
    assert!(next.reboot().files().iter().all(|(_, contents)| contents == b"data"));
}
