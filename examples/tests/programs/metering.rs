use serde_json::json;

use crate::support::*;

const PRICES: &str = r#"{"from":"2036-01-01T00:00:00Z","cents":900}
{"from":"2026-04-01T00:00:00Z","cents":5}
{"from":"2026-01-01T00:00:00Z","cents":4}
"#;

fn usage(events: &[(&str, &str, &str, &str, i64)]) -> String {
    let line = |&(id, customer, zone, at, units): &(_, _, _, &str, _)| {
        let at = format!("2026-{at}:00Z");
        format!(
            "{}\n",
            json!({"id": id, "customer": customer, "zone": zone, "at": at, "units": units})
        )
    };
    events.iter().map(line).collect()
}

#[test]
fn months_follow_their_zones_and_prices_and_are_corrected_for_35_days() {
    let (sandbox, berlin) = (Sandbox::new(METERING), "Europe/Berlin");
    let first = [
        ("e0", "c7", berlin, "03-31T21:59", 1),
        ("e1", "c7", berlin, "03-31T22:30", 3),
        ("e2", "c10", "America/New_York", "04-01T03:00", 10),
        ("e1", "c7", berlin, "03-31T22:30", 3),
        ("e3", "c7", "Asia/Tokyo", "04-20T00:00", 100),
    ];
    sandbox.write("prices", PRICES).write("first", usage(&first));
    let printed = "c10\t2026-03\t10\t50\nc7\t2026-03\t1\t4\nc7\t2026-04\t103\t512\n";
    for _ in 0..2 {
        assert_eq!(sandbox.run(&["first", "--prices", "prices"]).0, printed);
    }

    let second = [
        ("e4", "c7", berlin, "05-05T21:59", 1),
        ("e5", "c7", berlin, "03-02T00:00", 20),
        ("e6", "c7", berlin, "05-05T22:00", 1),
        ("e7", "c7", berlin, "03-02T00:00", 1000),
        ("e8", "c7", "Europe/Atlantis", "05-06T00:00", 1000),
        ("e0", "c7", berlin, "05-06T00:00", 1000),
    ];
    let (stdout, stderr) =
        sandbox.write("second", usage(&second)).run(&["second", "--prices", "prices"]);
    let printed =
        "c10\t2026-03\t10\t50\nc7\t2026-03\t21\t84\nc7\t2026-04\t103\t512\nc7\t2026-05\t2\t10\n";
    assert_eq!(stdout, printed);
    assert!(stderr.contains("1 record could not be processed"), "{stderr}");
    assert!(sandbox.values("metering-dead-letters")[0].contains("Atlantis"));
    assert!(sandbox.values("metering-late-records")[0].contains("e7"));
    let revised = r#"{"number":1,"value":[21,84]}"#;
    assert_eq!(sandbox.values("bills").iter().filter(|it| it.contains(revised)).count(), 1);
}

#[test]
fn tables_give_the_same_bills() {
    let sandbox = Sandbox::new(METERING);
    sandbox.write("prices.csv", "From;Cents\n01.04.2026 00:00;5\n13.01.2026 00:00;4\n");
    sandbox.write(
        "usage.csv",
        "Usage\n\nID,Customer,Zone,At,Units\ne1,c7,UTC,2026-04-02 10:00,\"1,200\"\n",
    );
    let flags = ["usage.csv", "--prices", "prices.csv", "--time-zone", "UTC", "--decimal", "point"];
    assert_eq!(sandbox.run(&flags).0, "c7\t2026-04\t1200\t6000\n");
}
