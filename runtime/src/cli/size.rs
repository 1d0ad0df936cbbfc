/// Parses a size such as `256MiB`, `1 GB` or `4096`.
pub(super) fn parse_size(text: &str) -> Result<usize, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<usize> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let size =
        digits.parse::<usize>().ok().zip(scale).and_then(|(count, scale)| count.checked_mul(scale));
    size.ok_or_else(|| "expected a whole number and a unit, such as 256MiB".into())
}

#[test]
fn sizes_have_binary_and_decimal_units() {
    assert_eq!(parse_size("256MiB"), Ok(256 << 20));
    assert_eq!(parse_size("2 gb"), Ok(2_000_000_000));
    assert_eq!(parse_size("4096"), Ok(4096));
    for bad in ["", "MiB", "1.5GiB", "-1", "7 parsecs", "99999999999999999999G"] {
        assert!(parse_size(bad).is_err(), "{bad}");
    }
}
