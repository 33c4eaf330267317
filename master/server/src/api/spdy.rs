//! The part of SPDY 3.1 that `kubectl port-forward` speaks. Kubernetes uses no flow control.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes, BytesMut};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};

const HEAD_BYTES: usize = 8;
/// The first two bytes of a control frame, which hold the version.
const CONTROL: [u8; 2] = [0x80, 3];
const SYN_STREAM: u8 = 1;
const SYN_REPLY: u8 = 2;
const RST_STREAM: u8 = 3;
const PING: u8 = 6;
const FIN: u8 = 1;
const MAX_FRAME_BYTES: usize = 1024 * 1024;
const MAX_HEADER_BYTES: usize = 4096;

/// The protocol fixes the dictionary with which headers are compressed. It has each of these words
/// after its length, and then the text below.
const WORDS: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,acc\
    ept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,co\
    ntent-language,content-length,content-location,content-md5,content-range,content-type,date,e\
    tag,expect,expires,from,host,if-match,if-modified-since,if-none-match,if-range,if-unmodified\
    -since,last-modified,location,max-forwards,pragma,proxy-authenticate,proxy-authorization,ran\
    ge,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,user-agent,vary,via,warni\
    ng,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,keep-ali\
    ve,origin";
const TEXT: &str = "10010120120220520630030230330430530630740240540640740840941041141241341441541641750250450520\
    3 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unautho\
    rized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unava\
    ilableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat\
    , Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+\
    xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=is\
    o-8859-1,utf-,*,enq=0.";

fn dictionary() -> Vec<u8> {
    let word = |it: &str| {
        [&u32::try_from(it.len()).unwrap_or_default().to_be_bytes(), it.as_bytes()].concat()
    };
    WORDS.split(',').flat_map(word).chain(TEXT.bytes()).collect()
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Open {
        stream: u32,
        headers: BTreeMap<String, String>,
    },
    Data {
        stream: u32,
        data: Bytes,
        is_last: bool,
    },
    Reset {
        stream: u32,
    },
    /// It is answered by sending these bytes back.
    Ping(Bytes),
    Other,
}

/// Reads the client's frames. The headers of all of them are one compressed stream.
pub struct Decoder {
    unread: BytesMut,
    headers: Decompress,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { unread: BytesMut::new(), headers: Decompress::new(true) }
    }
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// Returns `None` until a whole frame has arrived.
    pub fn next_frame(&mut self) -> anyhow::Result<Option<Frame>> {
        let Some(&[a, b, c, kind, flags, high, middle, low]) = self.unread.first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        ensure!(length <= MAX_FRAME_BYTES, "a frame is over {MAX_FRAME_BYTES} bytes");
        if self.unread.len() < HEAD_BYTES + length {
            return Ok(None);
        }
        let whole = self.unread.split_to(HEAD_BYTES + length).freeze();
        let mut data = whole.slice(HEAD_BYTES..);
        Ok(Some(match kind {
            _ if a < CONTROL[0] => Frame::Data {
                stream: u32::from_be_bytes([a, b, c, kind]),
                data,
                is_last: flags & FIN != 0,
            },
            SYN_STREAM => {
                let stream = data.try_get_u32()?;
                // An associated stream and a priority come before the headers.
                Frame::Open {
                    stream,
                    headers: self.headers(data.get(6..).context("a frame is cut short")?)?,
                }
            }
            RST_STREAM => Frame::Reset { stream: data.try_get_u32()? },
            PING => Frame::Ping(whole),
            _ => Frame::Other,
        }))
    }

    fn headers(&mut self, compressed: &[u8]) -> anyhow::Result<BTreeMap<String, String>> {
        let (mut plain, start) = (Vec::with_capacity(MAX_HEADER_BYTES), self.headers.total_in());
        if let Err(error) =
            self.headers.decompress_vec(compressed, &mut plain, FlushDecompress::Sync)
        {
            ensure!(error.needs_dictionary().is_some(), error);
            self.headers.set_dictionary(&dictionary())?;
            // The first headers stop after zlib's own six bytes, which ask for the dictionary.
            let rest =
                compressed.get(6..).filter(|_| start == 0).context("the headers are damaged")?;
            self.headers.decompress_vec(rest, &mut plain, FlushDecompress::Sync)?;
        }
        let mut rest = &plain[..];
        let count = rest.try_get_u32()?;
        let mut text = || {
            let length = rest.try_get_u32()? as usize;
            anyhow::Ok(
                str::from_utf8(rest.split_off(..length).context("a header is cut short")?)?
                    .to_lowercase(),
            )
        };
        (0..count).map(|_| Ok((text()?, text()?))).collect()
    }
}

fn frame(start: [u8; 4], flags: u8, payload: &[u8]) -> Bytes {
    let [_, length @ ..] = u32::try_from(payload.len()).unwrap_or_default().to_be_bytes();
    [&start[..], &[flags], &length, payload].concat().into()
}

pub fn data(stream: u32, data: &[u8], is_last: bool) -> Bytes {
    frame(stream.to_be_bytes(), if is_last { FIN } else { 0 }, data)
}

/// Writes the frames that accept a stream.
pub struct Encoder(Compress);

impl Encoder {
    pub fn new() -> anyhow::Result<Self> {
        let mut headers = Compress::new(Compression::none(), true);
        headers.set_dictionary(&dictionary())?;
        Ok(Self(headers))
    }

    pub fn accept(&mut self, stream: u32) -> anyhow::Result<Bytes> {
        let mut payload = Vec::with_capacity(MAX_HEADER_BYTES);
        payload.extend(stream.to_be_bytes());
        // The reply has zero headers.
        self.0.compress_vec(&0_u32.to_be_bytes(), &mut payload, FlushCompress::Sync)?;
        Ok(frame([CONTROL[0], CONTROL[1], 0, SYN_REPLY], 0, &payload))
    }
}
