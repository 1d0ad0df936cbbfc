//! The tour of the client API prints what it promises.

use std::process::Command;

const EXPECTED: &str = r#"1. A reply is lost, so the producer sends its record again.
   requests sent: 2
   ReadUncommitted sees ["pay 5"]
2. One transaction aborts and the next commits.
   ReadUncommitted sees ["mistake", "correction"]
   ReadCommitted sees ["correction"]
3. Input offsets share the fate of the output.
   committed offset after the abort: None
   committed offset after the commit: Some(1)
   ReadCommitted sees ["invoice for order 0"]
4. A producer stalls, is replaced, and wakes up.
   the zombie's commit: Err(Fenced)
   ReadCommitted sees ["from its successor"]
5. An open transaction holds readers back until it times out.
   first offset to arrive, after the wait: 1
   the late commit: Err(Fenced)
   ReadCommitted sees ["waiting behind it"]
"#;

#[test]
fn the_tour_shows_each_mishap_doing_no_harm() {
    let output = Command::new(env!("CARGO_BIN_EXE_transactions")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout), EXPECTED);
}
