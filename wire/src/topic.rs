//! A board has two topics. Node names hold no `/`, `+` or `#`, so one cannot reach into another's.

/// What every topic of this board starts with.
pub fn prefix(node: &str) -> String {
    format!("drupe/v1/{node}/")
}

/// From the board to the master.
pub fn up(node: &str) -> String {
    prefix(node) + "up"
}

/// From the master to the board.
pub fn down(node: &str) -> String {
    prefix(node) + "down"
}

/// Whose topic it is.
pub fn owner(topic: &str) -> Option<&str> {
    Some(topic.strip_prefix("drupe/v1/")?.split_once('/')?.0)
}
