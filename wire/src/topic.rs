//! The two MQTT topics of a board. A node's name cannot contain `/`, `+` or `#`, so it cannot match
//! another board's topics.

/// Returns the prefix of both of this board's topics.
pub fn prefix(node: &str) -> String {
    format!("drupe/v1/{node}/")
}

/// Returns the topic for messages from the board to the master.
pub fn up(node: &str) -> String {
    prefix(node) + "up"
}

/// Returns the topic for messages from the master to the board.
pub fn down(node: &str) -> String {
    prefix(node) + "down"
}

/// Returns the node that a topic belongs to.
pub fn owner(topic: &str) -> Option<&str> {
    Some(topic.strip_prefix("drupe/v1/")?.split_once('/')?.0)
}
