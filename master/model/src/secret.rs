//! Secrets: values that viewers and other namespaces cannot read.

use drupe_wire::records;

use crate::Labels;
use crate::meta::Metadata;

records! {
    pub struct Secret {
        pub metadata: Metadata,
        pub r#type: String,
        pub immutable: bool,
        /// Each value is in base64.
        pub data: Labels,
        /// Plain text, which is moved into `data` as it is read.
        pub string_data: Labels,
    }
}
