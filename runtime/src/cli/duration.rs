use std::time::Duration;

/// Parses a length of time such as `30s`, `1.5h` or `2min 500ms`, for a flag of your own.
///
/// ```
/// assert_eq!(semel::cli::parse_duration("1m 30s"), Ok(std::time::Duration::from_secs(90)));
/// assert!(semel::cli::parse_duration("30").is_err());
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a number and a unit, such as 500ms, 30s or 2h".into())
}
