//! Replacement tokens are stored on cards, so the way that they are derived can never change.

use drupe_wire::sha256;
use drupe_wire::token::{is_replacement, replacement_secret};

/// Python's `hmac` gave the expected value.
#[test]
fn a_replacement_secret_stays_as_it_is() {
    let secret = replacement_secret(&sha256(&[0xaa; 16]), "pi-1");
    assert_eq!(hex::encode(secret), "0000000065e10c2f46ed3a70156861a5");
    assert!(is_replacement(&secret) && !is_replacement(&[0xaa; 16]));
}
