//! The names of the kinds, and the key that names one object.

use smol_str::SmolStr;
use std::fmt;

#[derive(PartialEq)]
enum Scope {
    Namespaced,
    Cluster,
}

macro_rules! define_kind {
    ($($module:ident::$kind:ident: $api_version:literal, $plural:literal, $short:expr, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }

            pub fn short_names(self) -> &'static [&'static str] {
                match self { $(Self::$kind => &$short),* }
            }

            pub fn is_namespaced(self) -> bool {
                Scope::Namespaced == match self { $(Self::$kind => Scope::$scope),* }
            }
        }
    };
}
crate::for_each_kind!(define_kind);

impl Kind {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// Returns the API group, which is empty for Kubernetes' core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(self) -> &'static str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    /// Returns the name as kubectl prints it, such as `pod` or `deployment.apps`.
    pub fn qualified(self) -> String {
        let name = self.name().to_lowercase();
        if self.group().is_empty() { name } else { format!("{name}.{}", self.group()) }
    }
}

/// Identifies one object. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

/// This is the same order that `derive` would give. It avoids comparing empty namespaces, because
/// glibc's `memcmp` is very slow on the dangling pointer of an empty string.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let by_namespace = || match (self.namespace.is_empty(), other.namespace.is_empty()) {
            (false, false) => self.namespace.cmp(&other.namespace),
            (ours, theirs) => theirs.cmp(&ours),
        };
        self.kind.cmp(&other.kind).then_with(by_namespace).then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.qualified(), self.name)
    }
}
