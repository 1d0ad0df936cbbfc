use parse_size::{Config, UnitSystem};

/// Parses a size such as `256MiB`, `1.5 GB` or `4096`. As for `dd`, `1M` is `1MiB`.
pub(super) fn parse_size(text: &str) -> Result<usize, String> {
    let units = if text.ends_with(['b', 'B']) { UnitSystem::Decimal } else { UnitSystem::Binary };
    let size = Config::new().with_unit_system(units).parse_size(text).ok();
    let size = size.and_then(|bytes| bytes.try_into().ok());
    size.ok_or_else(|| "expected a number and a unit, such as 256MiB".into())
}

#[test]
fn sizes_have_binary_and_decimal_units() {
    assert_eq!(["256MiB", "256M"].map(parse_size), [Ok(256 << 20), Ok(256 << 20)]);
    assert_eq!(parse_size("2 gb"), Ok(2_000_000_000));
    assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
    assert_eq!(parse_size("4096"), Ok(4096));
    for bad in ["", "MiB", "-1", "7 parsecs", "99999999999999999999G"] {
        assert!(parse_size(bad).is_err(), "{bad}");
    }
}
