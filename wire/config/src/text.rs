//! Reads text files in the forms that editors save them in.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
pub struct NotText;

/// Reads a file as Notepad or PowerShell may have saved it.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| match rest.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
        }
        _ => None,
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
    // Lines that end in a carriage return alone would be read as one.
    .map(|text| if text.contains('\n') { text } else { text.replace('\r', "\n") })
    .ok_or(NotText)
}

/// What a word processor or a web page has left in a line, where it is hard to see.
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
}
