use std::process::Command;

use crate::support::*;

const LINES: usize = 30_000;

fn with_large_file() -> Sandbox {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write("text", format!("tick{}\n", " ".repeat(100)).repeat(LINES));
    sandbox
}

#[test]
fn a_run_that_meets_the_cap_fails_and_the_next_one_finishes() {
    let sandbox = with_large_file();
    let stderr = sandbox.fail(&["text", "--max-disk", "2MiB"], 1);
    assert!(stderr.contains("is full") && stderr.contains("raise --max-disk"), "{stderr}");
    assert_eq!(sandbox.run(&["text"]).0, format!("tick\t{LINES}\n"));
}

#[test]
fn a_run_whose_writes_find_no_room_fails_and_the_next_one_finishes() {
    let sandbox = with_large_file();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 2048 && exec \"$0\" --data-dir data text", WORD_COUNT]);
    let output = limited.current_dir(sandbox.path("")).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && stderr.contains("the disk is full"), "{stderr}");
    assert_eq!(sandbox.run(&["text"]).0, format!("tick\t{LINES}\n"));
}
