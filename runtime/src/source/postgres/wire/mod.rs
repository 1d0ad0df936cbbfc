//! A connection that speaks PostgreSQL's protocol itself, since `tokio-postgres` has no replication mode.

mod login;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

pub(super) use login::{Purpose, connect, user};

use super::fault::Fault;

/// A message's tag and length.
const HEADER_BYTES: usize = 5;
const BUFFER_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 32 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Connection {
    pub reader: Reader,
    pub writer: Writer,
    pub is_tcp: bool,
}

pub(super) struct Reader {
    half: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub(super) struct Writer(WriteHalf<Box<dyn Socket>>);

impl Connection {
    fn new(socket: Box<dyn Socket>, is_tcp: bool) -> Self {
        let (half, writing) = tokio::io::split(socket);
        Self { reader: Reader { half, buffer: BytesMut::new() }, writer: Writer(writing), is_tcp }
    }

    /// Sends a statement, whose answer is left to the caller.
    pub async fn start(&mut self, sql: &str) -> Result<(), Fault> {
        self.writer.send(|out| frontend::query(sql, out)).await
    }

    /// Runs statements, and gives their rows. A null is empty.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        self.start(sql).await?;
        let mut rows = Vec::new();
        loop {
            match self.reader.message().await {
                Ok((b'Z', _)) => return Ok(rows),
                Ok((b'D', body)) => {
                    let mut cells = Vec::new();
                    split_row(&body, &mut cells)?;
                    let text =
                        |it: Option<&[u8]>| String::from_utf8_lossy(it.unwrap_or(b"")).into();
                    rows.push(cells.into_iter().map(text).collect());
                }
                Ok(_) => {}
                Err(error @ Fault::Server { .. }) => {
                    // Leaves the connection ready for more, unless the error has ended it.
                    while self.reader.message().await.is_ok_and(|(tag, _)| tag != b'Z') {}
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The first cells of the last row.
    pub async fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N], Fault> {
        let mut row = self.query(sql).await?.pop().unwrap_or_default();
        row.truncate(N);
        row.try_into().map_err(|_| Fault::malformed("an answer lacks its row"))
    }

    /// Reads the JSON that a query gives. No row is `null`.
    pub async fn json<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T, Fault> {
        let cell = self.query(sql).await?.pop().and_then(|mut row| row.pop());
        let json = cell.as_deref().filter(|it| !it.is_empty()).unwrap_or("null");
        serde_json::from_str(json).map_err(Fault::malformed)
    }
}

impl Writer {
    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<(), Fault> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.0.write_all(&message).await?;
        Ok(self.0.flush().await?)
    }
}

impl Reader {
    /// The next message's tag and body, or the error that it reports.
    pub async fn message(&mut self) -> Result<(u8, Bytes), Fault> {
        let length = self.await_message().await?;
        let message = self.buffer.split_to(length).freeze();
        match (message[0], message.slice(HEADER_BYTES..)) {
            (b'E', body) => Err(server_error(&body)),
            message => Ok(message),
        }
    }

    /// All messages with this tag that have arrived in a row, for [`bodies`]. `None` if another comes next.
    pub async fn run_of(&mut self, tag: u8) -> Result<Option<Bytes>, Fault> {
        self.await_message().await?;
        let mut end = 0;
        while self.buffer.get(end) == Some(&tag)
            && let Some(length) = whole_length(&self.buffer[end..])
        {
            end += length;
        }
        Ok((end > 0).then(|| self.buffer.split_to(end).freeze()))
    }

    async fn await_message(&mut self) -> Result<usize, Fault> {
        loop {
            if let Some(length) = whole_length(&self.buffer) {
                return Ok(length);
            }
            if stated_length(&self.buffer).is_some_and(|it| !(HEADER_BYTES..1 << 31).contains(&it))
            {
                return Err(Fault::malformed("a message has an impossible length"));
            }
            // It grows with what arrives, and not with what a message claims.
            if self.buffer.capacity() - self.buffer.len() < MIN_READ_BYTES {
                self.buffer.reserve(BUFFER_BYTES.max(self.buffer.len()));
            }
            if self.half.read_buf(&mut self.buffer).await? == 0 {
                return Err(Fault::Away("PostgreSQL has closed the connection".into()));
            }
        }
    }
}

#[inline]
fn stated_length(bytes: &[u8]) -> Option<usize> {
    Some((u32::from_be_bytes(*bytes.get(1..)?.first_chunk()?) as usize).saturating_add(1))
}

#[inline]
fn whole_length(bytes: &[u8]) -> Option<usize> {
    stated_length(bytes).filter(|length| (HEADER_BYTES..=bytes.len()).contains(length))
}

/// The bodies of whole messages.
pub(super) fn bodies(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || Some(&bytes.split_off(..whole_length(bytes)?)?[HEADER_BYTES..]))
}

/// Replaces `cells` with those of a row's message.
pub(super) fn split_row<'a>(
    body: &'a [u8],
    cells: &mut Vec<Option<&'a [u8]>>,
) -> Result<(), Fault> {
    let cut_short = || Fault::malformed("a row is cut short");
    let mut rest = body.get(2..).ok_or_else(cut_short)?;
    cells.clear();
    while let Some((length, after)) = rest.split_first_chunk() {
        rest = after;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        cells.push(length.map(|it| rest.split_off(..it).ok_or_else(cut_short)).transpose()?);
    }
    Ok(())
}

fn server_error(body: &[u8]) -> Fault {
    let field = |tag: u8| {
        let mut fields = body.split(|&byte| byte == 0);
        fields.find_map(|it| it.strip_prefix(&[tag])).map(String::from_utf8_lossy)
    };
    // The message, its detail and its hint.
    let parts = Vec::from_iter(b"MDH".iter().filter_map(|&tag| field(tag)));
    let message = Vec::from_iter(parts.iter().map(|it| it.trim_end_matches('.'))).join(". ");
    Fault::Server { code: field(b'C').unwrap_or_default().into(), message }
}
