//! A command's view of the file system: everything read-only and without devices, then the exceptions.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount};

use super::namespaces::{enter, open_namespace};
use super::{DEVICES, StartFailure, Step, checked, layers, open_path};
use crate::Policy;
use crate::policy::Access;
use crate::toolchains::Substitutes;

const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;

/// The mounts that give a command its view of the file system.
pub struct Mounts {
    /// For the whole tree.
    attributes: u64,
    /// Folders on the way to a rule's path that a command could rename, taking it from under its rule.
    pins: Vec<CString>,
    /// Outermost first.
    layers: Vec<Layer>,
    /// Where the overlays on caches are mounted. It stays open until the command has ended.
    pub layers_namespace: Option<RawFd>,
}

struct Layer {
    path: CString,
    kind: Kind,
}

enum Kind {
    /// Shows what was at `source` before anything was changed.
    Bind { source: CString, attributes: u64, tree: Cell<Option<OwnedFd>> },
    /// Shows the overlay that is at the same path in the layers' namespace.
    Cache { device: u64, tree: Cell<Option<OwnedFd>> },
    /// Hides a folder behind one that holds only the mount points of deeper layers.
    Cover { points: Vec<(CString, FileType)> },
    /// A new instance of a file system, where the machine has a folder for it.
    Fresh { system: &'static CStr, flags: MountFlags, options: &'static CStr },
}

impl Layer {
    fn bind(source: &CStr, path: &CStr, attributes: u64) -> Self {
        Self {
            path: path.into(),
            kind: Kind::Bind { source: source.into(), attributes, tree: Cell::new(None) },
        }
    }

    fn fresh(path: &CStr, system: &'static CStr, flags: MountFlags, options: &'static CStr) -> Self {
        Self { path: path.into(), kind: Kind::Fresh { system, flags: flags | MountFlags::NOSUID, options } }
    }
}

impl Mounts {
    pub fn new(policy: &Policy, substitutes: &Substitutes) -> io::Result<Self> {
        let mut layers = vec![
            // Read-only, as root needs no capability to write the kernel's settings there.
            Layer::fresh(c"/proc", c"proc", MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC, c""),
            Layer::fresh(c"/dev/pts", c"devpts", MountFlags::NOEXEC, c"ptmxmode=666,mode=600"),
        ];
        // Semaphores need a writable one, which must not bury a workspace.
        let mut used = policy.writable_roots().iter().map(AsRef::as_ref).chain([policy.cwd()]);
        if !used.any(|path| path.starts_with("/dev/shm")) {
            layers.push(Layer::fresh(c"/dev/shm", c"tmpfs", MountFlags::NODEV, c"mode=1777"));
        }
        layers.extend(DEVICES.map(|device| Layer::bind(device, device, READ_ONLY)));

        let first_rule = layers.len();
        let rules = policy.live_rules();
        let mut attributes = READ_ONLY | NO_DEVICES;
        let mut pins = BTreeSet::new();
        for rule in &rules {
            let path = c_path(rule.path)?;
            let is_loose = |dir: &&Path| {
                policy.access(dir) == Access::Write && !policy.writable_roots().iter().any(|root| root == dir)
            };
            pins.extend(rule.path.ancestors().skip(1).filter(is_loose));
            layers.push(match rule.access {
                // A mount over the root would not be seen.
                Access::Write if rule.path.parent().is_none() => {
                    attributes = NO_DEVICES;
                    continue;
                }
                Access::Write => Layer::bind(&path, &path, 0),
                Access::Read | Access::Protected => Layer::bind(&path, &path, READ_ONLY | NO_DEVICES),
                // Nobody, not even root, can open a device on a mount that allows none.
                Access::Hidden if !rule.is_dir => Layer::bind(c"/dev/null", &path, READ_ONLY | NO_DEVICES),
                Access::Hidden => {
                    let revealed =
                        rules.iter().filter(|it| it.around == Access::Hidden).map(|it| (it.path, it.is_dir));
                    let shown = substitutes.settings.iter().map(|(file, _)| (file.as_path(), false));
                    Layer {
                        path,
                        kind: Kind::Cover { points: mount_points(rule.path, revealed.chain(shown))? },
                    }
                }
            });
        }
        for (cache, root) in substitutes.caches.paths().zip(substitutes.caches.roots()) {
            let kind = Kind::Cache { device: rustix::fs::fstat(root)?.st_dev, tree: Cell::new(None) };
            layers.push(Layer { path: c_path(cache)?, kind });
        }
        for (file, copy) in &substitutes.settings {
            layers.push(Layer::bind(&c_path(copy)?, &c_path(file)?, READ_ONLY | NO_DEVICES));
        }
        // The sort is stable, so a copy comes after what hides its original.
        layers[first_rule..].sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self {
            attributes,
            pins: pins.into_iter().map(c_path).collect::<io::Result<_>>()?,
            layers,
            layers_namespace: substitutes.caches.namespace().map(|fd| fd.as_raw_fd()),
        })
    }

    /// Visits the layers' namespace, as only a mount of one's own namespace can be copied.
    fn copy_caches(&self, namespace: RawFd) -> Result<(), StartFailure> {
        let own = open_namespace(c"/proc/self/ns/mnt")?;
        // SAFETY: the supervisor has its own copy of the descriptor, and never closes it.
        enter(unsafe { BorrowedFd::borrow_raw(namespace) })?;
        for Layer { path, kind } in &self.layers {
            if let Kind::Cache { device, tree } = kind {
                // This makes the overlay forget what it has looked up, and so see the user's new packages.
                let _ = rustix::mount::mount_remount(path.as_c_str(), layers::FLAGS, c"");
                tree.set(copy_overlay(path, *device).step("copying a cache's layer")?);
            }
        }
        enter(own.as_fd())
    }

    /// Runs in the supervisor.
    pub(super) fn apply(&self) -> Result<(), StartFailure> {
        // What the host mounts later would arrive writable.
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change(c"/", private).step("making mounts private")?;
        for layer in &self.layers {
            if let Kind::Bind { source, attributes, tree } = &layer.kind {
                tree.set(unless_gone(copy_tree(source, *attributes)).step("copying a mount")?);
            }
        }
        if let Some(namespace) = self.layers_namespace {
            self.copy_caches(namespace)?;
        }
        restrict(CWD, c"/", self.attributes).step("making the file system read-only")?;
        // A mount point cannot be renamed, even when a later mount buries it.
        for pin in &self.pins {
            unless_gone(copy_tree(pin, 0).and_then(|tree| attach(&tree, pin))).step("pinning a folder")?;
        }
        for Layer { path, kind } in &self.layers {
            let (result, step) = match kind {
                Kind::Bind { tree, .. } | Kind::Cache { tree, .. } => {
                    (tree.take().map_or(Ok(()), |tree| attach(&tree, path)), "binding a path")
                }
                Kind::Cover { points } => (cover(path, points), "hiding a folder"),
                Kind::Fresh { system, flags, options } => {
                    (mount(*system, path, *system, *flags, *options), "mounting /proc and /dev")
                }
            };
            unless_gone(result).step(step)?;
        }
        unless_gone(rustix::mount::mount_bind(c"/dev/pts/ptmx", c"/dev/ptmx")).step("binding /dev/ptmx")?;
        Ok(())
    }
}

/// What must be made in the cover of `folder`, outermost first, for those of `inner` that lie in it.
fn mount_points<'a>(
    folder: &Path,
    inner: impl Iterator<Item = (&'a Path, bool)>,
) -> io::Result<Vec<(CString, FileType)>> {
    let mut points = Vec::new();
    for (path, is_dir) in inner.filter(|(path, _)| path.starts_with(folder)) {
        let outermost = points.len();
        for point in path.ancestors().take_while(|point| *point != folder) {
            let kind = if point == path && !is_dir { FileType::RegularFile } else { FileType::Directory };
            points.insert(outermost, (c_path(point)?, kind));
        }
    }
    Ok(points)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// A path that was removed since the plan was made needs no rule.
fn unless_gone<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

fn copy_tree(source: &CStr, attributes: u64) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(open_path(source)?, c"", flags)?;
    if attributes != 0 {
        restrict(tree.as_fd(), c"", attributes)?;
    }
    Ok(tree)
}

/// If the user has just replaced the cache, the overlay is gone and the path leads to the real folder.
fn copy_overlay(path: &CStr, device: u64) -> Result<Option<OwnedFd>, Errno> {
    let Some(tree) = unless_gone(copy_tree(path, 0))? else { return Ok(None) };
    Ok((rustix::fs::fstat(&tree)?.st_dev == device).then_some(tree))
}

fn attach(tree: &OwnedFd, path: &CStr) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, c"", open_path(path)?, c"", flags)
}

fn cover(path: &CStr, points: &[(CString, FileType)]) -> Result<(), Errno> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    if points.is_empty() {
        return mount(c"tmpfs", path, c"tmpfs", flags | MountFlags::RDONLY, c"mode=000");
    }
    mount(c"tmpfs", path, c"tmpfs", flags, c"mode=700")?;
    for (point, kind) in points {
        let made = match kind {
            FileType::Directory => rustix::fs::mkdir(point.as_c_str(), Mode::RWXU),
            _ => rustix::fs::mknodat(CWD, point.as_c_str(), *kind, Mode::RUSR, 0),
        };
        made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
    }
    restrict(CWD, path, READ_ONLY)
}

/// Sets attributes on a mount and on all below it.
fn restrict(dir: BorrowedFd, path: &CStr, attributes: u64) -> Result<(), Errno> {
    let request = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_RECURSIVE | libc::AT_EMPTY_PATH;
    // SAFETY: the kernel only reads the path and the request, whose size is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            dir.as_raw_fd(),
            path.as_ptr(),
            flags,
            &request,
            size_of_val(&request),
        )
    };
    checked(result).map(drop)
}
