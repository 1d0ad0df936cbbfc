//! The flags that say how to read files.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{DateOrder, DecimalMark, Encoding, FileFormat, FileSource, Zone};

/// The flags for any file that a job loads. Put this in a clap 4 parser with `#[command(flatten)]`.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "File options")]
pub struct FileArgs {
    /// Go on as the files grow, are rotated and are added to, until stopped
    #[arg(long)]
    follow: bool,

    /// Load all of a file that no longer starts with what was loaded
    #[arg(long)]
    reload_changed: bool,

    /// Of files with no byte-order mark [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
}

impl FileArgs {
    /// The source with what the flags say.
    pub fn apply<V>(&self, mut source: FileSource<V>) -> FileSource<V> {
        if self.follow {
            source = source.follow();
        }
        if self.reload_changed {
            source = source.reload_changed();
        }
        self.encoding.into_iter().fold(source, FileSource::encoding)
    }
}

/// The flags for files of JSON or CSV. Put this in a clap 4 parser with `#[command(flatten)]`.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Format options")]
pub struct FormatArgs {
    /// How the files hold their records [default: by content and name]
    #[arg(long = "format", value_name = "NAME", value_parser = one_of(FORMATS))]
    file_format: Option<(FileFormat, Option<char>)>,

    /// What stands between cells; \t is a tab [default: a comma, semicolon, tab or bar, by content]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,

    /// What starts a fraction, which settles 1.250
    #[arg(long, value_name = "MARK", value_parser = one_of(MARKS))]
    decimal: Option<DecimalMark>,

    /// Whether the day or the month comes first, which settles 03/04/2026
    #[arg(long, value_name = "ORDER", value_parser = one_of(ORDERS))]
    date_order: Option<DateOrder>,

    /// Of times that name none: UTC, +01:00, or a name such as Europe/Paris
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<Zone>,
}

impl FormatArgs {
    /// The source with what the flags say.
    pub fn apply<V>(&self, mut source: FileSource<V>) -> FileSource<V> {
        let (format, implied) = self.file_format.unzip();
        source = format.into_iter().fold(source, FileSource::format);
        source =
            self.delimiter.or(implied.flatten()).into_iter().fold(source, FileSource::delimiter);
        source = self.decimal.into_iter().fold(source, FileSource::decimal);
        source = self.date_order.into_iter().fold(source, FileSource::date_order);
        self.time_zone.clone().into_iter().fold(source, FileSource::time_zone)
    }
}

type Choices<T> = &'static [(&'static str, T)];

const FORMATS: Choices<(FileFormat, Option<char>)> = &[
    ("text", (FileFormat::Text, None)),
    ("jsonl", (FileFormat::JsonLines, None)),
    ("json", (FileFormat::Json, None)),
    ("csv", (FileFormat::Csv, None)),
    ("tsv", (FileFormat::Csv, Some('\t'))),
];
const MARKS: Choices<DecimalMark> = &[("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
const ORDERS: Choices<DateOrder> = &[("dmy", DateOrder::DayFirst), ("mdy", DateOrder::MonthFirst)];

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: Choices<T>,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(move |given| {
        choices.iter().find(|(name, _)| *name == given).map(|(_, it)| *it).ok_or("unknown name")
    })
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    let parsed = text.replace("\\t", "\t").parse().ok();
    parsed.filter(char::is_ascii).ok_or("expected one ASCII character")
}
