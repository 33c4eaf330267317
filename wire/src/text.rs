//! Makes text from a board or a container runtime safe to store and to print.

use crate::limits;

/// Whether `c` is a control character, or a bidirectional override that reorders the text after it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns one line of at most [`limits::TEXT_BYTES`], with each terminal control character
/// replaced by a space.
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
