//! What the compiler says of the likeliest mistakes.

use std::io::Write;
use std::process::{Command, Stdio};

const PRELUDE: &str = "
    use semel::*;
    struct Sale { shop: String, price: f64 }
    fn job(sales: Stream<Sale>, totals: Keyed<Text, u32>)";

fn errors(code: &str) -> String {
    let program = std::env::current_exe().unwrap();
    let built = program.parent().unwrap();
    let library = (built.read_dir().unwrap().map(Result::unwrap))
        .filter(|it| it.file_name().to_string_lossy().starts_with("libsemel_operators-"))
        .filter(|it| it.path().extension() == Some("rlib".as_ref()))
        .max_by_key(|it| it.metadata().unwrap().modified().unwrap())
        .unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "-Awarnings"])
        .arg(format!("--out-dir={}", env!("CARGO_TARGET_TMPDIR")))
        .arg(format!("-Ldependency={}", built.display()))
        .arg(format!("--extern=semel={}", library.path().display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(rustc.stdin.take().unwrap(), "{PRELUDE} {{ {code}; }}").unwrap();
    String::from_utf8(rustc.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn each_mistake_gets_advice() {
    assert_eq!(errors(r#"sales.key_by(|it| it.shop.clone()).sum("n", |it| it.price)"#), "");
    for (mistake, advice) in [
        (r#"sales.count("n")"#, "put `.key_by(|value| ...)` before it"),
        (r#"sales.sum("n", |it| it.price)"#, "this stream has no key"),
        (r#"sales.key_by(|it| it.price).count("n")"#, "key by text, an integer or a tuple"),
        (r#"sales.key_by(|_| 1u8).fold("n", 0, |_, _| {})"#, "Serialize"),
        (r#"totals.fold("n", std::sync::Mutex::new(0), |_, _| {})"#, "cannot be kept in a store"),
        (r#"totals.sum("n", |&it| i128::from(it))"#, "for other types use `fold`"),
        (r#"sales.write(&Topic::text("out"))"#, "`Utf8` handles text and numbers"),
    ] {
        let errors = errors(mistake);
        assert!(errors.contains(advice) && !errors.contains("terator"), "{mistake}\n{errors}");
    }
}
