//! Makes text from a board or a container runtime safe to store and to print.

use crate::limits;

/// A control character, or one that reorders the text after it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of at most [`limits::TEXT_BYTES`], with nothing in it that a terminal would obey.
pub fn sanitize(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(limits::TEXT_BYTES)];
    start.trim().replace(is_terminal_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitized_text_is_short_and_has_no_control_characters() {
        assert_eq!(sanitize("a\x1b[2Jb\nc\n"), "a [2Jb c");
        assert_eq!(sanitize(&"€".repeat(1000)).len(), 510);
    }
}
