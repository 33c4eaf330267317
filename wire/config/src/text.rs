//! Reads text files in the forms that editors save them in.

use unicode_bom::Bom;
use utf16string::WStr;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
pub struct NotText;

/// Decodes a file as Notepad or PowerShell may have saved it: UTF-8, or UTF-16 with a byte order
/// mark.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let bom = Bom::from(bytes);
    let rest = &bytes[bom.len()..];
    match bom {
        Bom::Utf8 => String::from_utf8(rest.to_vec()).ok(),
        Bom::Utf16Le => WStr::from_utf16le(rest).ok().map(WStr::to_utf8),
        Bom::Utf16Be => WStr::from_utf16be(rest).ok().map(WStr::to_utf8),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }
    // Convert line endings that are only a carriage return, or the whole file would read as one
    // line.
    .map(|text| if text.contains('\n') { text } else { text.replace('\r', "\n") })
    .ok_or(NotText)
}

/// Returns a hint if the line has a hard-to-see character that is typical of text pasted from a
/// word processor or a web page.
pub fn pasted_character_hint(line: &str) -> Option<&'static str> {
    line.chars().find_map(|c| match c {
        '“' | '”' | '‘' | '’' => Some("this line has curly quotes; type plain ones"),
        '\u{a0}' | '\u{200b}' => {
            Some("this line has a no-break or invisible space; type a plain one")
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_encodings_give_the_same_text() {
        let marked = || "\u{feff}café".encode_utf16();
        let little: Vec<u8> = marked().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked().flat_map(u16::to_be_bytes).collect();
        for bytes in [&little, &big, "\u{feff}café".as_bytes(), "café".as_bytes()] {
            assert_eq!(decode(bytes).unwrap(), "café");
        }
        assert_eq!(decode(b"caf\xe9"), Err(NotText));
        assert_eq!(decode(&little[..5]), Err(NotText));
    }

    #[test]
    fn no_start_of_a_file_causes_a_panic() {
        let bytes = [0, 0x10, 0x41, 0xbb, 0xbf, 0xd8, 0xdc, 0xef, 0xfe, 0xff];
        let mut files = vec![Vec::new()];
        for _ in 0..5 {
            let longer = |file: &Vec<u8>| bytes.map(|byte| [&file[..], &[byte]].concat());
            files = files.iter().flat_map(longer).collect();
            assert!(files.iter().filter(|file| decode(file).is_ok()).count() > 0);
        }
        assert_eq!(decode(b"\xff\xfe\x00\xd8"), Err(NotText));
    }

    #[test]
    fn text_that_starts_like_the_mark_of_utf_7_is_utf_8() {
        assert_eq!(decode(b"+/v8 key").unwrap(), "+/v8 key");
    }
}
