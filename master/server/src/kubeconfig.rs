//! Reads and writes kubeconfig files, which hold the master's address and a user's token.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use drupe_wire::address::Endpoint;
use drupe_wire::tls::MASTER_NAME;
use serde_json::Value;

pub const ADMIN_FILE: &str = "admin.kubeconfig";
pub const DEFAULT_DATA_DIR: &str = "/var/lib/drupe";

/// The cluster, user and namespace of a kubeconfig's current context.
#[derive(Clone)]
pub struct Access {
    pub server: Endpoint,
    /// The name in the server's certificate.
    pub server_name: String,
    /// The CA certificates, in PEM.
    pub authorities: Vec<u8>,
    /// The user's name is only for display. The token decides who the user is.
    pub user: String,
    pub token: String,
    pub namespace: Option<String>,
}

impl Access {
    pub(crate) fn admin(server: Endpoint, authorities: &str, token: String) -> Self {
        Self {
            server,
            server_name: MASTER_NAME.into(),
            authorities: authorities.into(),
            user: "drupe-admin".into(),
            token,
            namespace: None,
        }
    }

    /// Reads the first of these that is available: `chosen`, `KUBECONFIG`, this machine's
    /// `admin.kubeconfig`, `~/.kube/config`.
    pub fn find(chosen: Option<PathBuf>) -> anyhow::Result<Self> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let home = std::env::home_dir().unwrap_or_default();
        let candidates = match (chosen, &listed) {
            (Some(path), _) => vec![path],
            (None, Some(list)) => std::env::split_paths(list).collect(),
            (None, None) => {
                let usual =
                    [Path::new(DEFAULT_DATA_DIR).join(ADMIN_FILE), home.join(".kube/config")];
                usual
                    .iter()
                    .find(|path| path.exists())
                    .map_or_else(|| usual.to_vec(), |path| vec![path.clone()])
            }
        };
        let present: Vec<_> = candidates.iter().filter(|path| path.exists()).cloned().collect();
        if present.is_empty() {
            let tried: Vec<_> = candidates.iter().map(|path| path.display().to_string()).collect();
            bail!(
                "found no kubeconfig at {}\n  set KUBECONFIG to the {ADMIN_FILE} in the master's --data-dir",
                tried.join(" or ")
            );
        }
        Self::read(&present)
    }

    /// Merges the files as kubectl does: the first file that defines a value or a name wins.
    pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let documents = drupe_import::file::parse(&bytes)
                .map_err(|e| anyhow!("{}", e.at(&path.display())))?;
            files.extend(documents.into_iter().map(|document| (path, document.value)));
        }
        let shown =
            paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let missing = |what: &str| {
            anyhow!("{shown} has no {what}\n  use the {ADMIN_FILE} from the master's --data-dir")
        };
        let named = |part: &str, name: &Value| {
            let found = files.iter().find_map(|(path, file)| {
                let entry = file[format!("{part}s")]
                    .as_array()?
                    .iter()
                    .find(|entry| entry["name"] == *name)?;
                Some((*path, &entry[part]))
            });
            found.ok_or_else(|| missing(&format!("{part} named {name}")))
        };

        let current = files
            .iter()
            .map(|(_, file)| &file["current-context"])
            .find(|name| name.as_str() > Some(""));
        let (_, context) = named("context", current.ok_or_else(|| missing("current-context"))?)?;
        let ((path, cluster), (_, user)) =
            (named("cluster", &context["cluster"])?, named("user", &context["user"])?);
        let server = cluster["server"]
            .as_str()
            .and_then(|url| url.trim_end_matches('/').strip_prefix("https://"));
        let server = server.ok_or_else(|| missing("https:// server"))?;
        let server: Endpoint =
            server.parse().or_else(|error| format!("{server}:443").parse().or(Err(error)))?;
        let authorities = match (
            cluster["certificate-authority-data"].as_str(),
            cluster["certificate-authority"].as_str(),
        ) {
            (Some(data), _) => BASE64_STANDARD
                .decode(data)
                .map_err(|_| missing("readable certificate-authority-data"))?,
            (None, Some(file)) => std::fs::read(path.with_file_name("").join(file))
                .with_context(|| format!("cannot read {file}"))?,
            (None, None) => return Err(missing("certificate-authority-data")),
        };
        Ok(Self {
            server_name: cluster["tls-server-name"].as_str().unwrap_or(&server.host).into(),
            server,
            authorities,
            user: context["user"].as_str().unwrap_or_default().into(),
            token: user["token"]
                .as_str()
                .ok_or_else(|| missing("token for its current user"))?
                .into(),
            namespace: context["namespace"].as_str().map(Into::into),
        })
    }

    pub fn text(&self) -> String {
        let Self { server, server_name, user, token, .. } = self;
        let authorities = BASE64_STANDARD.encode(&self.authorities);
        let namespace = self
            .namespace
            .as_ref()
            .map(|name| format!(", namespace: {name:?}"))
            .unwrap_or_default();
        format!(
            "\
apiVersion: v1
kind: Config
current-context: drupe
contexts:
- name: drupe
  context: {{cluster: drupe, user: {user:?}{namespace}}}
clusters:
- name: drupe
  cluster:
    # On another machine, put any address of the master here.
    server: https://{server}
    tls-server-name: {server_name}
    certificate-authority-data: {authorities}
users:
- name: {user:?}
  user:
    token: {token}
"
        )
    }

    /// Replaces the file atomically. Only its owner can read the new file.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let mut file =
            tempfile::NamedTempFile::new_in(path.parent().context("it has no parent folder")?)?;
        file.write_all(self.text().as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
