//! Metrics as plain data, and in Prometheus's text format.

use std::fmt::{self, Write};

use semel_client::Histogram;

/// The values of all metrics at one moment.
///
/// It displays in Prometheus's text format, so it can be appended to what your own registry serves. To
/// serve several jobs together, `collect` their metrics into one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metrics(Vec<Metric>);

/// One metric, with a sample for each set of labels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// Its name, such as `semel_records_read_total`.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// How its samples behave.
    pub kind: MetricKind,
    /// Never empty.
    pub samples: Vec<Sample>,
}

/// Prometheus's types of metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricKind {
    /// It only rises, until the job is restarted.
    Counter,
    /// It rises and falls.
    Gauge,
    /// Cumulative buckets with the label `le`, a sum and a count.
    Histogram,
}

/// One value of a metric.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// What follows the metric's name: for a histogram `_bucket`, `_sum` or `_count`, and else nothing.
    pub suffix: &'static str,
    /// Names and values.
    pub labels: Vec<(&'static str, String)>,
    /// The value.
    pub value: f64,
}

impl Metrics {
    /// The `Content-Type` of the text that it displays as.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Each metric that has a value.
    pub fn iter(&self) -> impl Iterator<Item = &Metric> {
        self.0.iter()
    }

    fn add(&mut self, metric: Metric) {
        match self.0.iter_mut().find(|known| known.name == metric.name) {
            Some(known) => known.samples.extend(metric.samples),
            None => self.0.push(metric),
        }
    }
}

impl FromIterator<Metrics> for Metrics {
    fn from_iter<I: IntoIterator<Item = Metrics>>(several: I) -> Self {
        let mut all = Self::default();
        several.into_iter().flat_map(|metrics| metrics.0).for_each(|metric| all.add(metric));
        all
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Metric { name, help, kind, samples } in &self.0 {
            let kind = match kind {
                MetricKind::Counter => "counter",
                MetricKind::Gauge => "gauge",
                MetricKind::Histogram => "histogram",
            };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            for Sample { suffix, labels, value } in samples {
                write!(f, "{name}{suffix}")?;
                for (index, (label, text)) in labels.iter().enumerate() {
                    write!(f, "{}{label}=\"", if index == 0 { '{' } else { ',' })?;
                    text.chars().try_for_each(|c| write_escaped(f, c))?;
                    f.write_char('"')?;
                }
                writeln!(f, "{} {value}", if labels.is_empty() { "" } else { "}" })?;
            }
        }
        Ok(())
    }
}

fn write_escaped(f: &mut fmt::Formatter<'_>, character: char) -> fmt::Result {
    match character {
        '\\' | '"' => write!(f, "\\{character}"),
        '\n' => f.write_str("\\n"),
        // The format has no escape for these, and the text may be shown on a terminal.
        _ if crate::support::hidden::is_hidden(character) => {
            write!(f, "\\{}", character.escape_unicode())
        }
        _ => f.write_char(character),
    }
}

/// A metric's name and help.
pub(super) type Described = (&'static str, &'static str);
type Labels<'a> = &'a [(&'static str, &'a dyn fmt::Display)];

/// Collects samples, each with the job's id if there is one.
pub(super) struct Collector {
    metrics: Metrics,
    job_id: Option<String>,
}

impl Collector {
    pub fn new(job_id: Option<String>) -> Self {
        Self { metrics: Metrics::default(), job_id }
    }

    pub fn counter(&mut self, metric: Described, labels: Labels<'_>, value: u64) {
        self.add(metric, MetricKind::Counter, ("", labels), value as f64);
    }

    pub fn gauge(&mut self, metric: Described, labels: Labels<'_>, value: f64) {
        self.add(metric, MetricKind::Gauge, ("", labels), value);
    }

    pub fn histogram(&mut self, metric: Described, times: &Histogram) {
        let (kind, mut so_far) = (MetricKind::Histogram, 0);
        let bounds = Histogram::BOUNDS_US.iter().map(|&us| (us as f64 / 1e6).to_string());
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(times.counts) {
            so_far += count;
            self.add(metric, kind, ("_bucket", &[("le", &bound)]), so_far as f64);
        }
        self.add(metric, kind, ("_sum", &[]), times.sum.as_secs_f64());
        self.add(metric, kind, ("_count", &[]), so_far as f64);
    }

    pub fn finish(self) -> Metrics {
        self.metrics
    }

    fn add(
        &mut self,
        (name, help): Described,
        kind: MetricKind,
        (suffix, labels): (&'static str, Labels<'_>),
        value: f64,
    ) {
        // Prometheus gives every target a label `job` of its own.
        let job_id = self.job_id.iter().map(|id| ("job_id", id.clone()));
        let labels = job_id.chain(labels.iter().map(|(label, text)| (*label, text.to_string())));
        let samples = vec![Sample { suffix, labels: labels.collect(), value }];
        self.metrics.add(Metric { name, help, kind, samples });
    }
}
