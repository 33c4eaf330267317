//! What a user's pods may do, and where they may run.

use drupe_model::api::failure::Failure;
use drupe_model::meta::Metadata;
use drupe_model::node_labels::MANAGER_LABEL;
use drupe_model::pod_spec::PodSpec;
use drupe_model::pod_spec::enforced::{
    COLLECTIONS_ANNOTATION, EnforcedAffinity, MAX_COLLECTIONS, PLANE_ANNOTATION, PLANES,
    ROLES_ANNOTATION,
};
use drupe_model::rbac::Action;
use drupe_model::taint::Toleration;
use drupe_model::{Key, Kind, Node, Object, PriorityClass, collection, steering};
use drupe_scheduler::NodeConstraints;

use super::SYSTEM_NAMESPACE;
use crate::authorization::Permissions;
use crate::store::Store;

const NOT_ON_MANAGERS: &str = "users may not deploy on manager nodes; an administrator can run `drupe settings allowUsersOnManagers=true`";

fn tolerates_managers(spec: &PodSpec) -> bool {
    spec.tolerations.iter().any(Toleration::names_managers)
}

pub fn admit(
    store: &Store,
    permissions: &Permissions,
    old: Option<&Object>,
    new: &mut Object,
) -> Result<(), Failure> {
    let (key, settings) = (new.key(), store.settings());
    allow_node_debugging(store, new);
    let before = old.and_then(Object::template);
    let is_system = permissions.is_admin() && key.namespace == SYSTEM_NAMESPACE;
    let may_use_managers = settings.allow_users_on_managers
        || (permissions.is_admin() && settings.allow_admins_on_managers);
    // Reapplying a manifest must not remove the toleration that was added the first time.
    let needs_toleration =
        is_system || (may_use_managers && before.is_none_or(|(_, spec)| tolerates_managers(spec)));
    if let Some((_, spec)) =
        new.template_mut().filter(|(_, spec)| needs_toleration && !tolerates_managers(spec))
    {
        spec.tolerations.push(Toleration::of(MANAGER_LABEL));
    }

    // A change of owner counts as a spec change, because it can add pods: a new owner could scale
    // the workload, and a pod that leaves its owner is replaced.
    let ownership = |object: &Object| {
        let metadata = object.metadata();
        metadata.controller().map(|owner| (owner.clone(), metadata.labels.clone()))
    };
    let keeps_spec =
        old.is_some_and(|old| old.has_spec_of(new) && ownership(old) == ownership(new));
    let Some((metadata, spec)) = new.template_mut().filter(|_| !permissions.is_admin()) else {
        return Ok(());
    };
    let enforced = |metadata: &Metadata| {
        let contents =
            metadata.annotations.clone().into_iter().filter(|(key, _)| steering::is_content(key));
        (
            Vec::from_iter(EnforcedAffinity::all(&metadata.annotations, true)),
            Vec::from_iter(contents),
        )
    };
    let keeps_pods =
        before.is_some_and(|(was, had)| enforced(was) == enforced(metadata) && had == spec);
    if keeps_spec && keeps_pods {
        return Ok(());
    }

    // A user who changes any part of a workload needs the permissions to create all of it.
    if let Some(field) = spec.privilege() {
        permissions.require_privileges(&key).map_err(|failure| Failure {
            message: failure.message.replacen(
                "is forbidden:",
                &format!("is forbidden: it has {field}, and"),
                1,
            ),
            ..failure
        })?;
    }
    permissions.require_token(store, &key, spec)?;
    // A high priority stops other namespaces' pods. A class that is missing now may get one later.
    let class = &spec.priority_class_name;
    if !class.is_empty()
        && store
            .find::<PriorityClass>("", class)
            .is_none_or(|it| it.value > 0 && !it.global_default)
        && !permissions.allows(Action::on("use", Kind::PriorityClass, class), &key.namespace)
    {
        let remedy = "an administrator can bind a role with the verb use for it";
        return Err(Failure::forbidden(
            &key,
            &format!("{} may not use the PriorityClass {class}; {remedy}", permissions.name),
        ));
    }
    if tolerates_managers(spec) && !may_use_managers {
        return Err(Failure::forbidden(
            &key,
            &format!("it tolerates the managers' taint, and {NOT_ON_MANAGERS}"),
        ));
    }
    let constraints = |metadata: &Metadata| {
        NodeConstraints::new(metadata, spec, settings.enable_placement_options)
    };
    let mut confined = metadata.clone();
    confine(&key, &mut confined, permissions)?;
    let (before, constraints) = (constraints(metadata), constraints(&confined));
    // Adding collections to a template that an administrator wrote would restart its pods, and
    // scaling must not do that. So only check that the user may use every node that it can run on.
    if !keeps_pods {
        *metadata = confined;
    } else if let Some(node) =
        store.scan::<Node>(None).find(|node| before.admits(node) && !constraints.admits(node))
    {
        return Err(forbidden_node(&key, &node, &constraints));
    }
    let is_forbidden_manager = |node: &Node| {
        node.spec
            .taints
            .iter()
            .any(|taint| taint.key == MANAGER_LABEL && !constraints.tolerates(taint))
    };
    match store.find::<Node>("", &spec.node_name) {
        Some(node) if is_forbidden_manager(node) || constraints.violation(node).is_some() => {
            Err(forbidden_node(&key, node, &constraints))
        }
        _ => Ok(()),
    }
}

fn forbidden_node(key: &Key, node: &Node, constraints: &NodeConstraints) -> Failure {
    let why = constraints.violation(node).unwrap_or(format!("is a manager, and {NOT_ON_MANAGERS}"));
    Failure::forbidden(key, &format!("it can run on {}, which {why}", node.metadata.name))
}

/// A user who runs a command in a pod gets all of its privileges, so they must be allowed to write
/// that pod.
pub fn check_exec(store: &Store, permissions: &Permissions, pod: &Object) -> Result<(), Failure> {
    let mut running = pod.clone();
    if let Object::Pod(pod) = &mut running {
        let spec = pod.running_spec().clone();
        std::sync::Arc::make_mut(pod).spec =
            PodSpec { node_name: pod.spec.node_name.clone(), ..spec };
    }
    [pod.clone(), running].iter_mut().try_for_each(|pod| admit(store, permissions, None, pod))
}

/// Checks that the user could have written the workload's pods, as whoever changes their variables or
/// files must.
pub fn check_template(
    store: &Store,
    permissions: &Permissions,
    workload: &Object,
) -> Result<(), Failure> {
    admit(store, permissions, None, &mut workload.clone())
}

/// Checks that the user may change the replicas of a workload, which need not exist yet.
pub fn check_scale(store: &Store, permissions: &Permissions, key: &Key) -> Result<(), Failure> {
    permissions.check("update", key, "scale")?;
    let Some(old) = store.get(key) else { return Ok(()) };
    let replicas = old.replicas().unwrap_or_default();
    admit(store, permissions, Some(old), &mut old.with_replicas(replicas.wrapping_add(1)))
}

/// Lets a pod from `kubectl debug node` run on its node, whatever that node's role and plane. The
/// command has no way to set those annotations.
fn allow_node_debugging(store: &Store, pod: &mut Object) {
    let is_debugger = pod
        .metadata()
        .labels
        .get("app.kubernetes.io/managed-by")
        .is_some_and(|by| by == "kubectl-debug");
    let Some((metadata, spec)) = Some(pod).filter(|_| is_debugger).and_then(Object::template_mut)
    else {
        return;
    };
    let is_in = |label: &str| {
        store.find::<Node>("", &spec.node_name).is_some_and(|node| {
            node.metadata.labels.get(label).is_some_and(|value| value == "true")
        })
    };
    let plane =
        PLANES.iter().find(|(_, label)| is_in(label)).map(|(plane, _)| (PLANE_ANNOTATION, *plane));
    for (key, value) in plane.into_iter().chain([(ROLES_ANNOTATION, "*,public")]) {
        metadata.annotations.entry(key.into()).or_insert(value.into());
    }
}

/// Annotates the pod with the collections on which its author may schedule. If the pod already
/// lists collections, checks that the author may use them.
fn confine(key: &Key, metadata: &mut Metadata, permissions: &Permissions) -> Result<(), Failure> {
    let (granted, name) = (permissions.collections(&key.namespace), &permissions.name);
    let confined =
        metadata.annotations.entry(COLLECTIONS_ANNOTATION.into()).or_insert(granted.join(","));
    if confined.split(',').count() > MAX_COLLECTIONS {
        let cause = format!(
            "{name} has over {MAX_COLLECTIONS} collections; choose some in the pod's annotation {COLLECTIONS_ANNOTATION}"
        );
        return Err(Failure::forbidden(key, &cause));
    }
    let mut paths =
        confined.split(',').map(|path| if path.is_empty() { collection::DEFAULT } else { path });
    match paths.find(|path| !granted.iter().any(|outer| collection::contains(outer, path))) {
        Some(path) => Err(Failure::forbidden(
            key,
            &format!(
                "{name} may not schedule on {path}; an administrator can run `drupe grant {name} scheduler --collection {path} -n {}`",
                key.namespace
            ),
        )),
        None => Ok(()),
    }
}
