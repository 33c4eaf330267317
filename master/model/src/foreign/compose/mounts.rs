//! A service's volumes, and the files beside the Compose file that travel with it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::field::{Field, Outcome};
use super::{LocalFile, Stack};
use crate::foreign::plain_name;
use crate::lower::short_hash;
use crate::problem::quote;
use crate::volume::{
    ClaimSource, ClaimSpec, EACH_BOARD, EmptyDir, FileSource, HostPath, KeyToPath, Medium,
    Propagation, Volume, VolumeMount,
};
use crate::{Object, PersistentVolumeClaim, Secret};

/// The name of a file that travels alone.
const LONE_FILE: &str = "file";
const CLUTTER: [&str; 4] = [".gitkeep", ".gitignore", ".DS_Store", "Thumbs.db"];

impl<'a> Stack<'a> {
    /// `key` is the service's, under which the item stands.
    pub(super) fn mount(&mut self, key: &str, item: &Field<'a>) -> Outcome<Vec<VolumeMount>> {
        let (mut mount, mut on_top) = (VolumeMount::default(), Vec::new());
        let volume = match key {
            "volumes" => self.volume(item, &mut mount, &mut on_top)?,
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
        Ok([mount].into_iter().chain(on_top).collect())
    }

    /// Returns its name. Adding one must not rename the others, since that would restart their services.
    fn attach(&mut self, volume: Volume, distinction: impl serde::Serialize) -> String {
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
        on_top: &mut Vec<VolumeMount>,
    ) -> Outcome<Volume> {
        let source;
        if item.value.is_object() {
            item.only("type source target read_only tmpfs bind consistency")?;
            item.get("bind").iter().try_for_each(|bind| bind.only("create_host_path selinux"))?;
            (mount.mount_path, mount.read_only) =
                (item.need("target")?.text()?, item.flag_of("read_only")? == Some(true));
            source = match (&*item.text_of("type")?, item.text_of("source")?) {
                ("tmpfs", _) => {
                    let Some(options) = item.get("tmpfs") else { return Ok(in_memory(None)) };
                    options.only("size mode")?;
                    self.leave_out(&options, "mode");
                    return Ok(in_memory(options.get("size").map(|it| it.bytes()).transpose()?));
                }
                ("bind", path) if !path.starts_with(['/', '.', '~']) => format!("./{path}"),
                ("bind" | "volume", source) => source,
                _ => return Err(item.need("type")?.wrong("volume, bind or tmpfs")),
            };
        } else {
            let text = item.text()?;
            let (from, path, options) = match text.split(':').collect::<Vec<_>>()[..] {
                [path] => ("", path, "rw"),
                [from, path] if !from.is_empty() => (from, path, "rw"),
                [from, path, options] if !from.is_empty() => (from, path, options),
                _ => {
                    return Err(
                        item.problem(format!("is {}, but must be SOURCE:/PATH[:ro]", quote(&text)))
                    );
                }
            };
            if let Some(option) = options.split(',').find(|option| {
                !["ro", "rw", "rslave", "rprivate", "z", "Z", "cached", "delegated", "consistent"]
                    .contains(option)
            }) {
                return Err(item.problem(format!(
                    "has the option {}, which is not supported by Drupe",
                    quote(option)
                )));
            }
            if options.split(',').any(|option| option == "rslave") {
                mount.mount_propagation = Propagation::HostToContainer;
            }
            (source, mount.mount_path, mount.read_only) =
                (from.to_owned(), path.into(), options.split(',').any(|option| option == "ro"));
        }
        match source.chars().next() {
            Some('/') => Ok(Volume {
                host_path: Some(HostPath { path: source, ..HostPath::default() }),
                ..Volume::default()
            }),
            Some('~') => Err(item
                .problem("is in a home folder, which boards do not have")
                .mend("use a named volume, a path on the board, or one that starts with ./")),
            Some('.') => self.beside(&source, item, mount, on_top),
            Some(_) => {
                let volumes =
                    self.root.get("volumes").map_or(Ok(Vec::new()), |volumes| volumes.entries())?;
                let (_, declared) =
                    volumes.iter().find(|(name, _)| *name == source).ok_or_else(|| {
                        item.problem(format!(
                            "uses {}, which is not under the file's volumes",
                            quote(&source)
                        ))
                        .mend("add it there, or start a folder's name with ./")
                    })?;
                declared.only("name external driver labels")?;
                declared
                    .get("driver")
                    .iter()
                    .try_for_each(|it| it.parse("local", |text| (text == "local").then_some(())))?;
                Ok(match (declared.get("name"), declared.flag_of("external")?) {
                    (Some(name), _) => self.claim(distinct_name(&name.text()?)),
                    (None, Some(true)) => self.claim(distinct_name(&source)),
                    (None, _) => self.own_claim(&source),
                })
            }
            None => {
                Ok(self.own_claim(&short_hash(&(item.path.split('[').next(), &mount.mount_path))))
            }
        }
    }

    /// Its files travel. If the service may write to the folder, they lie on top of a volume.
    fn beside(
        &mut self,
        path: &str,
        item: &Field<'a>,
        mount: &mut VolumeMount,
        on_top: &mut Vec<VolumeMount>,
    ) -> Outcome<Volume> {
        let files = (self.around.read)(path).map_err(|cause| {
            item.problem(format!("cannot travel with the stack: {cause}"))
                .mend("put it in the image, or use a named volume or a path on the board")
        })?;
        let mut files = files.unwrap_or_default();
        files.retain(|file| !CLUTTER.iter().any(|name| file.path.rsplit('/').next() == Some(name)));
        if !mount.read_only && !files.is_empty() {
            let problem = item.problem("has files, which the service can read and not change");
            self.findings
                .warn(problem.mend("add :ro, or use a named volume if it must change them"));
        }
        match (&files[..], mount.read_only) {
            ([], true) => {
                return Err(item.problem(format!("mounts {}, where there is no file", quote(path))));
            }
            ([], false) => self.findings.warn(
                item.problem("has no files here, so it is an empty volume that each board keeps"),
            ),
            ([first, ..], _) if mount.read_only || first.path.is_empty() => {
                return Ok(self.carry(files, mount));
            }
            _ => {
                let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
                let volume = self.carry(files, &mut VolumeMount::default());
                let base = VolumeMount {
                    name: self.attach(volume, ()),
                    read_only: true,
                    ..VolumeMount::default()
                };
                let root = mount.mount_path.trim_end_matches('/');
                on_top.extend(paths.into_iter().map(|sub_path| VolumeMount {
                    mount_path: format!("{root}/{sub_path}"),
                    sub_path,
                    ..base.clone()
                }));
            }
        }
        Ok(self.own_claim(path.trim_end_matches('/')))
    }

    /// One of `configs` or `secrets`.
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
        Ok(self.carry(vec![LocalFile { path: String::new(), is_executable: false, data }], mount))
    }

    pub(super) fn file(&self, path: &Field<'_>) -> Outcome<Option<Vec<u8>>> {
        match (self.around.read)(&path.text()?)
            .map_err(|cause| path.problem(format!("is unreadable: {cause}")))?
            .as_deref_mut()
        {
            None => Ok(None),
            Some([file]) if file.path.is_empty() => Ok(Some(std::mem::take(&mut file.data))),
            Some(_) => Err(path.wrong("a file, and not a folder")),
        }
    }

    /// In a Secret, since config files often hold passwords.
    fn carry(&mut self, files: Vec<LocalFile>, mount: &mut VolumeMount) -> Volume {
        let (mut source, mut secret) = (FileSource::default(), Secret::default());
        mount.read_only = true;
        for (index, LocalFile { mut path, is_executable, data }) in files.into_iter().enumerate() {
            if path.is_empty() {
                (path, mount.sub_path) = (LONE_FILE.into(), LONE_FILE.into());
            }
            secret.data.insert(index.to_string(), BASE64_STANDARD.encode(data));
            source.items.push(KeyToPath {
                key: index.to_string(),
                path,
                mode: is_executable.then_some(0o755),
            });
        }
        source.secret_name = self.add(secret.into());
        Volume { secret: Some(source), ..Volume::default() }
    }

    /// No stack's name has a dot, so no other stack's volume has this name.
    fn own_claim(&mut self, name: &str) -> Volume {
        self.claim(format!("{}.{}", self.name, distinct_name(name)))
    }

    fn claim(&mut self, claim_name: String) -> Volume {
        let spec = ClaimSpec { storage_class_name: EACH_BOARD.into(), ..ClaimSpec::default() };
        let metadata = self.metadata(claim_name.clone());
        self.keep(PersistentVolumeClaim { metadata, spec, ..Default::default() }.into());
        Volume {
            persistent_volume_claim: Some(ClaimSource { claim_name, read_only: false }),
            ..Volume::default()
        }
    }

    /// Names it after its contents. So an edited file is a new version, with a trial and a way back.
    pub(super) fn add(&mut self, mut object: Object) -> String {
        let name = format!("{}-{}", self.name, short_hash(&object));
        *object.metadata_mut() = self.metadata(name.clone());
        self.keep(object);
        name
    }

    fn keep(&mut self, object: Object) {
        if !self.objects.contains(&object) {
            self.objects.push(object);
        }
    }
}

/// So that `db_data` and `db-data` stay two volumes.
fn distinct_name(name: &str) -> String {
    let plain = plain_name(&name.replace(|c: char| !c.is_ascii(), ""));
    if plain == name { plain } else { plain_name(&format!("{plain}-{}", short_hash(&name))) }
}

fn in_memory(size_limit: Option<crate::quantity::Quantity>) -> Volume {
    Volume { empty_dir: Some(EmptyDir { medium: Medium::Memory, size_limit }), ..Volume::default() }
}
