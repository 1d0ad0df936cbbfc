use crate::support::*;

#[test]
fn the_first_rule_that_fits_decides() {
    let transfers = r#"
        {"id":"1","from":"bank","to":"ann","cents":100}
        {"id":"2","book":"","from":"ann","to":"bob","cents":100}
        {"id":"1","from":"ann","to":"ann","cents":-1}
        {"id":"1","book":"EUR","from":"bank","to":"ann","cents":9223372036854775807}
        {"id":"3","book":"EUR","from":"bob","to":"ann","cents":1}
        {"id":"4","book":"EUR","from":"bank","to":"bob","cents":2}
        {"id":"5","from":"bob","to":"bob","cents":500}
        {"id":"6","from":"bob","to":"cy","cents":0}
        {"id":"7","from":"bob","to":"cy","cents":101}
        {"id":"7","from":"bob","to":"cy","cents":1}
        {"id":"8","from":"bob","to":"cy","cents":1.5}
        {"id":"8","from":"bob","cents":1}
    "#;
    let sandbox = Sandbox::new(PAYMENTS);
    let (stdout, stderr) = sandbox.write("transfers", transfers).run(&["transfers"]);
    let balances = "EUR\tann\t9223372036854775807\nEUR\tbank\t-9223372036854775807\n\
                    main\tann\t0\nmain\tbank\t-100\nmain\tbob\t100\n";
    assert_eq!(stdout, balances);
    assert!(stderr.contains("2 records could not be processed"), "{stderr}");

    let mut rejected = sandbox.values("rejected");
    rejected.sort();
    let expected = [
        r#"{"id":"1","book":"main","reason":"duplicate"}"#,
        r#"{"id":"3","book":"EUR","reason":"invalid"}"#,
        r#"{"id":"4","book":"EUR","reason":"invalid"}"#,
        r#"{"id":"5","book":"main","reason":"invalid"}"#,
        r#"{"id":"6","book":"main","reason":"invalid"}"#,
        r#"{"id":"7","book":"main","reason":"duplicate"}"#,
        r#"{"id":"7","book":"main","reason":"insufficient_funds"}"#,
    ];
    assert_eq!(rejected, expected);

    let mut ledger = sandbox.values("ledger");
    ledger.retain(|entry| entry.contains(r#""id":"2""#));
    let expected = [
        r#"{"id":"2","book":"main","account":"ann","delta":-100,"balance":0}"#,
        r#"{"id":"2","book":"main","account":"bob","delta":100,"balance":100}"#,
    ];
    assert_eq!(ledger, expected);
}

#[test]
fn an_id_is_refused_for_seven_days_and_forgotten_within_ten() {
    let (job, balances) = semel_examples::payments::job();
    let mut test = semel::testing::TestDriver::start(&job).unwrap();
    for (days, expected) in [(0, 1), (7, 1), (10, 2)] {
        (0..days * 4).for_each(|_| test.advance(std::time::Duration::from_secs(6 * 3600)).unwrap());
        let transfer = serde_json::from_str(r#"{"id":"1","from":"bank","to":"ann","cents":1}"#);
        test.send(&semel_examples::payments::transfers(), (), transfer.unwrap()).unwrap();
        assert_eq!(test.entries(&balances).unwrap()[0].1, expected, "after {days} days");
    }
}

#[test]
fn a_name_cannot_forge_a_line_of_output_or_drive_the_terminal() {
    let sandbox = Sandbox::new(PAYMENTS);
    sandbox
        .write("transfers", r#"{"id":"1","from":"bank","to":"x\t9\nmain\t\u001b[2J","cents":1}"#);
    assert_eq!(
        sandbox.run(&["transfers"]).0,
        "main\tbank\t-1\nmain\tx\\t9\\nmain\\t\\u{1b}[2J\t1\n"
    );
}

#[test]
fn a_table_stops_at_an_ambiguous_amount_and_goes_on_once_it_is_settled() {
    let sandbox = Sandbox::new(PAYMENTS);
    let table = "March\nCents;To;From;ID\n5;ann;bank;007\n1.250;ann;bank;7\n1255;;;Total\n";
    let error = sandbox.write("march", table).fail(&["march"], 1);
    assert!(error.contains("march: line 4, column 1") && error.contains("--decimal"), "{error}");
    let (stdout, stderr) = sandbox.run(&["march", "--decimal", "comma"]);
    assert_eq!(stdout, "main\tann\t1255\nmain\tbank\t-1255\n");
    assert!(stderr.contains("march, line 5: column `from` is empty"), "{stderr}");
    assert_eq!(sandbox.values("payments-dead-letters"), ["1255;;;Total"]);
    sandbox.write("april", "id,from,to,cents\n8,bank,ann,1\n9,bank,ann,ten\n").run(&["april"]);
    let letter = sandbox.records("payments-dead-letters").remove(1);
    let error = letter.headers.iter().find(|it| it.name == "semel.error").unwrap();
    let expected = "april, line 3, column 4 (`cents`): \"ten\" is not a number";
    assert!(text(&error.value).ends_with(expected), "{error:?}");
}

#[test]
fn an_array_is_no_transfer() {
    let sandbox = Sandbox::new(PAYMENTS);
    let array = r#"["2","main","bank","bob",9]"#;
    sandbox.write("t", [r#"{"id":"1","from":"bank","to":"ann","cents":1}"#, array].join("\n"));
    assert_eq!(sandbox.run(&["t"]).0, "main\tann\t1\nmain\tbank\t-1\n");
    assert_eq!(sandbox.values("payments-dead-letters"), [array]);
}
