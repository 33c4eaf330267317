//! Converts a service's volumes, and the local files that are uploaded with the stack.

use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_model::hash::short_hash;
use drupe_model::kinds::persistent_volume::EACH_BOARD;
use drupe_model::kinds::persistent_volume_claim::ClaimSpec;
use drupe_model::pod_spec::container::{Compose, SINGLE_FILE};
use drupe_model::pod_spec::projection::KeyToPath;
use drupe_model::pod_spec::volume::{
    ClaimSource, EmptyDir, FileSource, HostPath, Medium, Propagation, Volume, VolumeMount,
};
use drupe_model::problem::quote;
use drupe_model::{Object, PersistentVolumeClaim, Secret};

use super::field::{Field, Outcome};
use super::{ALIAS_ANNOTATION, LocalFile, Stack};
use crate::plain_name;

/// An entry of a service's `volumes`, in the short or the long syntax.
pub(super) struct Entry {
    /// The volume's name or path. It is empty for an anonymous volume and for a tmpfs.
    pub source: String,
    pub mount: VolumeMount,
    is_tmpfs: bool,
}

impl Entry {
    pub fn parse(item: &Field<'_>) -> Outcome<Self> {
        if item.value.is_object() { Self::long(item) } else { Self::short(item) }
    }

    fn long(item: &Field<'_>) -> Outcome<Self> {
        item.only("type source target read_only tmpfs bind volume consistency")?;
        let mut mount = VolumeMount {
            mount_path: item.need("target")?.text()?,
            read_only: item.flag_of("read_only")? == Some(true),
            ..VolumeMount::default()
        };
        if let Some(bind) = item.get("bind") {
            bind.only("create_host_path selinux propagation")?;
            let propagation =
                bind.get("propagation").map(|it| it.parse("rslave or rprivate", propagation));
            mount.mount_propagation = propagation.transpose()?.unwrap_or_default().into();
        }
        if let Some(volume) = item.get("volume") {
            volume.only("subpath")?;
            mount.sub_path = volume.text_of("subpath")?;
        }
        let kind = item.text_of("type")?;
        let source = match (&*kind, item.text_of("source")?) {
            ("tmpfs", _) => String::new(),
            ("bind", path) if !path.starts_with(['/', '.', '~']) => format!("./{path}"),
            ("bind" | "volume", source) => source,
            _ => return Err(item.need("type")?.wrong("volume, bind or tmpfs")),
        };
        Ok(Self { source, mount, is_tmpfs: kind == "tmpfs" })
    }

    fn short(item: &Field<'_>) -> Outcome<Self> {
        let text = item.text()?;
        let (source, path, options) = match text.split(':').collect::<Vec<_>>()[..] {
            [path] => ("", path, "rw"),
            [from, path] if !from.is_empty() => (from, path, "rw"),
            [from, path, options] if !from.is_empty() => (from, path, options),
            _ => {
                return Err(
                    item.problem(format!("is {}, but must be SOURCE:/PATH[:ro]", quote(&text)))
                );
            }
        };
        let mut mount = VolumeMount { mount_path: path.into(), ..VolumeMount::default() };
        for option in options.split(',') {
            match option {
                "ro" => mount.read_only = true,
                "rw" | "z" | "Z" | "cached" | "delegated" | "consistent" => {}
                _ if let Some(propagation) = propagation(option) => {
                    mount.mount_propagation = propagation.into()
                }
                _ => {
                    return Err(item.problem(format!(
                        "has the option {}, which is not supported by Drupe",
                        quote(option)
                    )));
                }
            }
        }
        Ok(Self { source: source.into(), mount, is_tmpfs: false })
    }
}

fn propagation(option: &str) -> Option<Propagation> {
    match option {
        "rslave" => Some(Propagation::HostToContainer),
        "rprivate" => Some(Propagation::None),
        _ => None,
    }
}

impl<'a> Stack<'a> {
    /// Converts one mount. `key` is the service key that lists it: `volumes`, `tmpfs`, `configs` or
    /// `secrets`.
    pub(super) fn mount(
        &mut self,
        key: &str,
        item: &Field<'a>,
        compose: &mut Compose,
    ) -> Outcome<VolumeMount> {
        let mut mount = VolumeMount::default();
        let volume = match key {
            "volumes" => self.volume(item, &mut mount, compose)?,
            "tmpfs" => {
                let (text, mut size) = (item.text()?, None);
                let mut parts = text.split([':', ',']);
                mount.mount_path = parts.next().unwrap_or_default().into();
                for option in parts.filter(|option| !["rw", "exec"].contains(option)) {
                    match option.strip_prefix("size=") {
                        Some(amount) => {
                            size = Some(Field { value: &amount.into(), ..item.clone() }.bytes()?)
                        }
                        None => self.findings.warn(
                            item.problem(format!("has {}, which is left out", quote(option))),
                        ),
                    }
                }
                in_memory(size)
            }
            _ => self.config(key, item, &mut mount)?,
        };
        let place =
            volume.empty_dir.is_some().then(|| (item.path.split('[').next(), &mount.mount_path));
        mount.name = self.attach(volume, place);
        Ok(mount)
    }

    /// Adds the volume to the pod, and returns its name. The name is a hash so that adding a volume
    /// does not rename the others, which would restart their services.
    pub(super) fn attach(&mut self, volume: Volume, distinction: impl serde::Serialize) -> String {
        let name = format!("volume-{}", short_hash(&(&volume, distinction)));
        if self.spec.volumes.iter().all(|other| other.name != name) {
            self.spec.volumes.push(Volume { name: name.clone(), ..volume });
        }
        name
    }

    fn volume(
        &mut self,
        item: &Field<'a>,
        mount: &mut VolumeMount,
        compose: &mut Compose,
    ) -> Outcome<Volume> {
        let Entry { source, mount: parsed, is_tmpfs } = Entry::parse(item)?;
        *mount = parsed;
        if is_tmpfs {
            let Some(options) = item.get("tmpfs") else { return Ok(in_memory(None)) };
            options.only("size mode")?;
            self.warn_ignored(&options, "mode");
            return Ok(in_memory(options.get("size").map(|it| it.bytes()).transpose()?));
        }
        match source.chars().next() {
            Some('/') => Ok(Volume {
                host_path: Some(HostPath { path: source, ..HostPath::default() }),
                ..Volume::default()
            }),
            Some('~') => Err(item
                .problem("is in a home folder, which boards do not have")
                .hint("use a named volume, a path on the board, or one that starts with ./")),
            Some('.') => {
                let (volume, relative) = self.relative(&source, item, mount)?;
                compose.relative_mounts.extend(relative.map(|it| (mount.mount_path.clone(), it)));
                Ok(volume)
            }
            Some(_) => {
                let volumes =
                    self.root.get("volumes").map_or(Ok(Vec::new()), |volumes| volumes.entries())?;
                let (_, declared) =
                    volumes.iter().find(|(name, _)| *name == source).ok_or_else(|| {
                        item.problem(format!(
                            "uses {}, which is not under the file's volumes",
                            quote(&source)
                        ))
                        .hint("add it there, or start a folder's name with ./")
                    })?;
                declared.only("name external driver labels")?;
                declared
                    .get("driver")
                    .iter()
                    .try_for_each(|it| it.parse("local", |text| (text == "local").then_some(())))?;
                let (own, usual) = (
                    self.own_claim_name(&source),
                    distinct_name(&format!("{}_{source}", self.project)),
                );
                // `external: {name: NAME}` is the older form.
                let older = declared.get("external").and_then(|it| it.get("name"));
                let named = declared.get("name").or(older).map(|name| name.text()).transpose()?;
                let is_external = named.is_none() && declared.flag_of("external")? == Some(true);
                let named = named.or(is_external.then_some(source));
                Ok(match named.as_deref().map(distinct_name) {
                    Some(name) if name == usual => self.claim(name, Some(own)),
                    Some(name) => self.claim(name, None),
                    None => self.claim(own, Some(usual)),
                })
            }
            None => {
                Ok(self.own_claim(&short_hash(&(item.path.split('[').next(), &mount.mount_path))))
            }
        }
    }

    /// Converts an entry of `configs` or `secrets`.
    fn config(&mut self, key: &str, item: &Field<'a>, mount: &mut VolumeMount) -> Outcome<Volume> {
        let name = if item.value.is_object() {
            item.only("source target").and_then(|()| item.need("source")?.text())?
        } else {
            item.text()?
        };
        let target = item.get("target").map_or(Ok(name.clone()), |target| target.text())?;
        let folder = if target.starts_with('/') {
            ""
        } else if key == "secrets" {
            "/run/secrets/"
        } else {
            "/"
        };
        mount.mount_path = format!("{folder}{target}");

        let declared = self.root.need(key)?.need(&name)?;
        declared.only("file content environment name")?;
        let data = match (declared.get("file"), declared.get("environment")) {
            (Some(path), _) => self.file(&path)?.ok_or_else(|| path.wrong("a file that exists"))?,
            (_, Some(name)) => name
                .parse("a variable that is set", |name| item.variables.defined.get(name).cloned())?
                .into(),
            _ => declared.need("content")?.text()?.into(),
        };
        Ok(self.embed_files(
            vec![LocalFile { path: String::new(), is_executable: false, data }],
            mount,
        ))
    }

    pub(super) fn file(&self, path: &Field<'_>) -> Outcome<Option<Vec<u8>>> {
        match (self.context.read)(&path.text()?)
            .map_err(|cause| path.problem(format!("is unreadable: {cause}")))?
            .as_deref_mut()
        {
            None => Ok(None),
            Some([file]) if file.path.is_empty() => Ok(Some(std::mem::take(&mut file.data))),
            Some(_) => Err(path.wrong("a file, and not a folder")),
        }
    }

    /// Stores the files in a Secret, because config files often contain passwords, and returns a
    /// volume for it.
    pub(super) fn embed_files(&mut self, files: Vec<LocalFile>, mount: &mut VolumeMount) -> Volume {
        let (mut source, mut secret) = (FileSource::default(), Secret::default());
        mount.read_only = true;
        for (index, LocalFile { mut path, is_executable, data }) in files.into_iter().enumerate() {
            if path.is_empty() {
                (path, mount.sub_path) = (SINGLE_FILE.into(), SINGLE_FILE.into());
            }
            secret.data.insert(index.to_string(), BASE64_STANDARD.encode(data));
            source.items.push(KeyToPath {
                key: index.to_string(),
                path,
                mode: is_executable.then_some(0o755),
            });
        }
        source.secret_name = self.add(secret, &mount.mount_path);
        Volume { secret: Some(source), ..Volume::default() }
    }

    /// Returns the claim name for one of the stack's volumes. Stack names have no dots, so it
    /// cannot clash with another stack's claim.
    pub(super) fn own_claim_name(&self, name: &str) -> String {
        format!("{}.{}", self.name, distinct_name(name))
    }

    fn own_claim(&mut self, name: &str) -> Volume {
        self.claim(self.own_claim_name(name), None)
    }

    pub(super) fn claim(&mut self, claim_name: String, alias: Option<String>) -> Volume {
        let spec =
            ClaimSpec { storage_class_name: EACH_BOARD.to_owned().into(), ..ClaimSpec::default() };
        let mut metadata = super::metadata(claim_name.clone(), &self.name);
        metadata.annotations.extend(alias.map(|alias| (ALIAS_ANNOTATION.into(), alias)));
        self.keep(PersistentVolumeClaim { metadata, spec, ..Default::default() }.into());
        Volume {
            persistent_volume_claim: Some(ClaimSource { claim_name, read_only: false }),
            ..Volume::default()
        }
    }

    /// Adds a Secret and returns its name. The name is derived from where the service uses it,
    /// because a plain hash of the contents would let anyone test guesses of them. `drupe apply`
    /// appends a keyed hash of the contents, so that an edit creates a new revision.
    pub(super) fn add(&mut self, secret: Secret, place: &str) -> String {
        let name = format!("{}-{}", self.name, short_hash(&(&self.service, place)));
        self.keep(
            Secret { metadata: super::metadata(name.clone(), &self.workload), ..secret }.into(),
        );
        name
    }

    fn keep(&mut self, object: Object) {
        if self.objects.iter().all(|other| other.key() != object.key()) {
            self.objects.push(object);
        }
    }
}

/// Converts a volume name to a valid object name. If that changes it, a hash is appended, so that
/// `db_data` and `db-data` remain different volumes.
fn distinct_name(name: &str) -> String {
    let plain = plain_name(&name.replace(|c: char| !c.is_ascii(), ""));
    if plain == name { plain } else { plain_name(&format!("{plain}-{}", short_hash(&name))) }
}

fn in_memory(size_limit: Option<drupe_model::quantity::Quantity>) -> Volume {
    Volume { empty_dir: Some(EmptyDir { medium: Medium::Memory, size_limit }), ..Volume::default() }
}
