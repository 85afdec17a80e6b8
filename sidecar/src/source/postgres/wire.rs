//! The framing of PostgreSQL's protocol, and a buffered connection that speaks it in either role.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

/// A tag and a length.
pub const HEAD: usize = 5;
/// The longest message that is ever held whole. Those that are only relayed may be of any length.
pub const LONGEST_HELD: usize = 16 << 20;
/// Reads start with room for the first of these, and double up to the second while they fill it.
const READ_SIZES: (usize, usize) = (4 << 10, 128 << 10);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("malformed {what}"))
}

/// The tag and the whole length of the message that `bytes` start with, once its head is there.
pub fn head(bytes: &[u8]) -> io::Result<Option<(u8, usize)>> {
    let Some(&[tag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    match i32::from_be_bytes([a, b, c, d]) {
        length @ 4.. => Ok(Some((tag, length as usize + 1))),
        _ => Err(malformed("message length")),
    }
}

pub fn write(out: &mut BytesMut, tag: u8, body: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_slice(&[tag, 0, 0, 0, 0]);
    body(out);
    let length = (out.len() - start - 1) as u32;
    out[start + 1..start + HEAD].copy_from_slice(&length.to_be_bytes());
}

pub fn put_text(out: &mut BytesMut, text: impl AsRef<[u8]>) {
    out.put_slice(text.as_ref());
    out.put_u8(0);
}

/// Writes an error or, for the severity `NOTICE`, a notice.
pub fn write_report(out: &mut BytesMut, severity: &str, code: &str, text: &str) {
    write(out, if severity == "NOTICE" { b'N' } else { b'E' }, |out| {
        for (field, value) in [(b'S', severity), (b'V', severity), (b'C', code), (b'M', text)] {
            out.put_u8(field);
            put_text(out, value);
        }
        out.put_u8(0);
    });
}

/// A message with its head.
#[derive(Clone, Debug)]
pub struct Message(pub Bytes);

impl Message {
    pub fn tag(&self) -> u8 {
        self.0[0]
    }

    /// Whether it was too long to be held whole.
    pub fn is_cut(&self) -> bool {
        head(&self.0).is_ok_and(|head| head.is_some_and(|(_, length)| length > self.0.len()))
    }

    pub fn body(&self) -> Reader<'_> {
        Reader(&self.0[HEAD..])
    }

    /// A field of an error or a notice.
    pub fn field(&self, kind: u8) -> String {
        let mut fields = self.body().0.split(|&byte| byte == 0);
        String::from_utf8_lossy(fields.find_map(|field| field.strip_prefix(&[kind])).unwrap_or_default()).into()
    }
}

/// The unread part of a message's body. Reading past its end gives nothing.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn text(&mut self) -> Option<&'a [u8]> {
        let text = self.bytes(memchr::memchr(0, self.0)?);
        self.bytes(1).and(text)
    }

    /// A value after its length. The inner option is NULL.
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Some(None),
            length => self.bytes(length as usize).map(Some),
        }
    }

    /// Items after their count.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }
}

pub struct Link {
    stream: Box<dyn Stream>,
    pub input: BytesMut,
    /// Sent while the link is flushed or waits for a message.
    pub output: BytesMut,
    read_size: usize,
    /// Of the message that is arriving.
    dropped: usize,
    is_flushed: bool,
}

impl Link {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            read_size: READ_SIZES.0,
            dropped: 0,
            is_flushed: true,
        }
    }

    /// Adds to `input`. The end of the stream is an error.
    pub fn poll_read(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        self.input.reserve(self.read_size);
        let count = ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context))?;
        if count >= self.read_size {
            self.read_size = (2 * self.read_size).min(READ_SIZES.1);
        }
        Poll::Ready(if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    pub fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            self.is_flushed = false;
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.output))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => self.output.advance(count),
            }
        }
        if !self.is_flushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// Sends what is left, and ends the stream in good order.
    pub async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        poll_fn(|context| Pin::new(&mut self.stream).poll_shutdown(context)).await
    }

    /// The next message, once all of it has arrived. Only its first `longest` bytes are kept.
    fn take(&mut self, longest: usize) -> io::Result<Option<Message>> {
        let Some((_, length)) = head(&self.input)? else { return Ok(None) };
        let kept = length.min(longest);
        let surplus = self.input.len().saturating_sub(kept).min(length - kept - self.dropped);
        if surplus > 0 {
            self.input.copy_within(kept + surplus.., kept);
            self.input.truncate(self.input.len() - surplus);
            self.dropped += surplus;
        }
        if self.input.len() < kept || kept + self.dropped < length {
            return Ok(None);
        }
        self.dropped = 0;
        Ok(Some(Message(self.input.split_to(kept).freeze())))
    }

    /// Writes while it waits, so that a long request cannot deadlock with a long reply.
    pub fn poll_receive(&mut self, context: &mut Context, longest: usize) -> Poll<io::Result<Message>> {
        loop {
            if let Some(message) = self.take(longest)? {
                return Poll::Ready(Ok(message));
            }
            let _ = self.poll_flush(context)?;
            ready!(self.poll_read(context))?;
        }
    }

    /// Nothing is lost if this is dropped before it ends.
    pub async fn receive(&mut self) -> io::Result<Message> {
        self.receive_up_to(LONGEST_HELD).await
    }

    pub async fn receive_up_to(&mut self, longest: usize) -> io::Result<Message> {
        poll_fn(|context| self.poll_receive(context, longest)).await
    }

    /// The tag of the next message, which stays unread.
    pub async fn peek(&mut self) -> io::Result<u8> {
        self.flush().await?;
        while self.input.is_empty() {
            poll_fn(|context| self.poll_read(context)).await?;
        }
        Ok(self.input[0])
    }
}
