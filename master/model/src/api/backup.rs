//! The backup format: one file with the whole store, which the master can write while it runs.
//!
//! It is a header line, with the format version and a checksum, followed by JSON. A large fleet's
//! backup has a gigabyte, so it is written and read as a stream.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, bail, ensure};
use ring::digest::{self, SHA256};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

pub const MAGIC: &str = "drupe-backup";
const VERSION: &str = "1";
const MAX_HEADER_BYTES: u64 = 256;
const BUFFER_BYTES: usize = 64 * 1024;

/// The store's own records: its format, the number of starts, the commit stamps and the cluster's keys.
pub type Settings = BTreeMap<String, String>;
/// Gets the name of an object, which is `KIND/NAMESPACE/NAME`, and its JSON.
pub type Visit<'a> = &'a mut dyn FnMut(&str, &str) -> anyhow::Result<()>;

/// All that a store held at one moment.
pub trait Contents: Send {
    fn settings(&self) -> &Settings;

    /// Visits each object once, always in the same order.
    fn objects(&self, visit: Visit) -> anyhow::Result<()>;
}

/// A store with no objects.
impl Contents for Settings {
    fn settings(&self) -> &Settings {
        self
    }

    fn objects(&self, _: Visit) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Hashes what passes through it.
struct Hashed<T>(T, digest::Context);

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<T: Read> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
    }
}

/// Goes through the contents twice, because the checksum comes first.
pub fn write(contents: &dyn Contents, mut out: impl Write) -> anyhow::Result<()> {
    let mut hashed = Hashed(io::sink(), digest::Context::new(&SHA256));
    write_body(contents, &mut hashed)?;
    writeln!(out, "{MAGIC} {VERSION} {}", hex::encode(hashed.1.finish()))?;
    write_body(contents, &mut out)
}

fn write_body(contents: &dyn Contents, out: &mut dyn Write) -> anyhow::Result<()> {
    let (mut out, mut separator) = (BufWriter::with_capacity(BUFFER_BYTES, out), "");
    write!(out, r#"{{"settings":{},"objects":{{"#, serde_json::to_string(contents.settings())?)?;
    contents.objects(&mut |name, json| {
        for (before, text) in [(std::mem::replace(&mut separator, ","), name), (":", json)] {
            out.write_all(before.as_bytes())?;
            serde_json::to_writer(&mut out, text)?;
        }
        Ok(())
    })?;
    out.write_all(b"}}")?;
    Ok(out.flush()?)
}

/// Visits each object, and returns the settings. The checksum is known only at the end, so the
/// objects count only if this succeeds.
pub fn read(input: impl Read, visit: Visit) -> anyhow::Result<Settings> {
    let (mut input, mut head) = (BufReader::new(input), Vec::new());
    (&mut input).take(MAX_HEADER_BYTES).read_until(b'\n', &mut head)?;
    let head = String::from_utf8_lossy(&head);
    let sum = match head.split_whitespace().collect::<Vec<_>>()[..] {
        [MAGIC, VERSION, sum] => sum,
        [MAGIC, VERSION] | [MAGIC] => "",
        [MAGIC, ..] => bail!("it is in a newer format; upgrade drupe"),
        _ => bail!("it was not written by `drupe backup`"),
    };
    let mut hashed = Hashed(input, digest::Context::new(&SHA256));
    let mut failure = None;
    let mut visit =
        |name: &str, json: &str| visit(name, json).map_err(|error| failure = Some(error));
    let body = BufReader::with_capacity(BUFFER_BYTES, &mut hashed);
    let settings = serde_json::Deserializer::from_reader(body).deserialize_map(Body(&mut visit));
    failure.map_or(Ok(()), Err)?;
    io::copy(&mut hashed, &mut io::sink())?;
    ensure!(
        sum == hex::encode(hashed.1.finish()),
        "it is damaged or cut short; use another backup"
    );
    settings.context("it is damaged; use another backup")
}

type Step<'a> = &'a mut dyn FnMut(&str, &str) -> Result<(), ()>;

struct Body<'a>(Step<'a>);
struct Objects<'a>(Step<'a>);

impl<'de> Visitor<'de> for Body<'_> {
    type Value = Settings;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("settings and objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Settings, A::Error> {
        let mut settings = Settings::new();
        while let Some(name) = fields.next_key::<String>()? {
            match &*name {
                "settings" => settings = fields.next_value()?,
                "objects" => fields.next_value_seed(Objects(self.0))?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(settings)
    }
}

impl<'de> DeserializeSeed<'de> for Objects<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Objects<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("objects by their names")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut objects: A) -> Result<(), A::Error> {
        while let Some((name, json)) = objects.next_entry::<String, String>()? {
            (self.0)(&name, &json).map_err(|()| A::Error::custom("stopped"))?;
        }
        Ok(())
    }
}
