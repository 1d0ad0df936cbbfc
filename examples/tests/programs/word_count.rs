use crate::support::*;

#[test]
fn words_are_printed_by_count_then_by_word() {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write("text", "The cat, the DOG;\r\nthe dog's 2nd_ball");
    let expected = "the\t3\ndog\t2\n2nd\t1\nball\t1\ncat\t1\ns\t1\n";
    assert_eq!(sandbox.run(&["text"]), (expected.into(), String::new()));
    assert_eq!(sandbox.run(&["--drain", "--top", "2"]).0, "the\t3\ndog\t2\n");
}

#[test]
fn a_word_is_the_same_in_any_case_and_normal_form() {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write(
        "text",
        "Caf\u{e9} CAFE\u{301}\u{a0}cafe\u{301}\nΟΔΟΣ οδος \u{2260} =\u{338} हिन्दी — ٣",
    );
    assert_eq!(sandbox.run(&["text"]).0, "caf\u{e9}\t3\nοδος\t2\n٣\t1\nहिन्दी\t1\n");
}

#[test]
fn a_second_run_adds_only_what_is_new() {
    let sandbox = Sandbox::new(WORD_COUNT);
    assert_eq!(sandbox.write("a", "x\n").run(&["a", "a"]).0, "x\t1\n");
    assert_eq!(sandbox.write("a", "x\nx\n").write("b", "x").run(&["a", "b"]).0, "x\t3\n");
    assert_eq!(sandbox.run(&["b", "a"]).0, "x\t3\n");
}

#[test]
fn a_line_that_is_not_text_is_one_dead_letter() {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write("text", b"\xef\xbb\xbfgood\ncaf\xe9\n");
    for _ in 0..2 {
        let (stdout, stderr) = sandbox.run(&["text", "--encoding", "utf-8"]);
        assert_eq!(stdout, "good\t1\n");
        assert!(
            stderr.contains(
                "1 record could not be processed; it is in topic word-count-dead-letters"
            )
        );
    }
    assert_eq!(sandbox.records("word-count-dead-letters")[0].value.as_deref().unwrap(), b"caf\xe9");
}

#[test]
fn a_code_page_has_to_be_named() {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write("western", b"caf\xe9\r").write("cyrillic", b"\xea\xe0\xf4\xe5\n");
    assert_eq!(sandbox.run(&["western", "--encoding", "windows-1252"]).0, "café\t1\n");
    assert!(sandbox.fail(&["cyrillic"], 1).contains("line 1 is not valid UTF-8"));
    assert_eq!(sandbox.run(&["cyrillic", "--encoding", "windows-1251"]).0, "café\t1\nкафе\t1\n");
}
