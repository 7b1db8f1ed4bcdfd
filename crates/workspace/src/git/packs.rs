//! Git's packs, which hold the old side of each tracked file so that it need not be copied.
//!
//! A pack that is open stays readable after `git gc`, and after `rm -rf .git`. A loose object cannot be
//! held in that way, so its file is copied like an untracked one.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_hash::{Kind, ObjectId};
use gix_pack::data::decode::header::ResolvedBase;
use gix_zlib::Inflate;
use parking_lot::Mutex;
use threadkeep_sandbox::open_regular;

use crate::scope::Root;

/// Each holds two descriptors and two mappings.
const MAX_PACKS: usize = 128;
const MAX_OBJECT_BYTES: usize = 1 << 30;
const MAX_ALTERNATES_BYTES: u64 = 64 << 10;

/// Every pack that a workspace has relied on. None is closed while the workspace has its owner.
#[derive(Default)]
pub(crate) struct Packs(Mutex<Vec<Arc<Pack>>>);

pub(crate) struct Pack {
    index_path: PathBuf,
    bundle: gix_pack::Bundle,
    /// The index and the data, each with the length at which it was mapped.
    files: [(File, u64); 2],
}

impl Packs {
    /// The packs of a folder of objects and of those that it borrows from, the largest first.
    pub fn open_all(&self, root: &Root, objects: &Path, hash: Kind) -> Vec<Arc<Pack>> {
        let alternates =
            root.read(&objects.join("info/alternates"), MAX_ALTERNATES_BYTES).unwrap_or_default();
        let borrowed = alternates.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let folders = borrowed.map(|line| objects.join(OsStr::from_bytes(line))).chain([objects.to_owned()]);
        let files = folders.flat_map(|folder| fs::read_dir(folder.join("pack"))).flatten().flatten();
        let mut indexes: Vec<_> = files.map(|file| file.path()).collect();
        indexes.retain(|path| path.extension().is_some_and(|extension| extension == "idx"));
        indexes.sort_by_cached_key(|path| Reverse(path.metadata().map_or(0, |metadata| metadata.len())));
        indexes.iter().filter_map(|path| self.open(root, path, hash)).collect()
    }

    fn open(&self, root: &Root, index_path: &Path, hash: Kind) -> Option<Arc<Pack>> {
        let mut packs = self.0.lock();
        if let Some(known) = packs.iter().find(|pack| pack.index_path == index_path && pack.is_whole()) {
            return Some(known.clone());
        }
        if packs.len() >= MAX_PACKS {
            return None;
        }
        let open = |path: &Path| {
            let file = open_regular(&root.readable(path)?).ok()?;
            let length = file.metadata().ok()?.len();
            Some((file, length))
        };
        let files = [open(index_path)?, open(&index_path.with_extension("pack"))?];
        let mut bundle = gix_pack::Bundle::at(index_path, hash).ok()?;
        bundle.pack = bundle.pack.with_alloc_limit_bytes(Some(MAX_OBJECT_BYTES));
        packs.push(Arc::new(Pack { index_path: index_path.to_owned(), bundle, files }));
        packs.last().cloned()
    }

    pub fn read(&self, id: &ObjectId, inflate: &mut Inflate) -> Option<Vec<u8>> {
        let packs = self.0.lock();
        let mut usable =
            packs.iter().filter(|pack| pack.bundle.pack.object_hash() == id.kind() && pack.is_whole());
        usable.find_map(|pack| {
            let mut bytes = Vec::new();
            let (object, _) =
                pack.bundle.find(id, &mut bytes, inflate, &mut gix_pack::cache::Never).ok()??;
            Some(object.data.to_vec())
        })
    }
}

impl Pack {
    /// Reading a mapping past the end of a file that was cut short would kill the process.
    pub fn is_whole(&self) -> bool {
        self.files
            .iter()
            .all(|(file, length)| file.metadata().is_ok_and(|metadata| metadata.len() >= *length))
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.bundle.index.lookup(id).is_some()
    }

    /// The size of an object, read from its header.
    pub fn size_of(&self, id: &ObjectId, inflate: &mut Inflate) -> Option<u64> {
        let gix_pack::Bundle { pack, index } = &self.bundle;
        let entry =
            |id: &gix_hash::oid| index.lookup(id).map(|at| pack.entry(index.pack_offset_at_index(at)));
        let base = |id: &gix_hash::oid| entry(id).transpose().map(|entry| entry.map(ResolvedBase::InPack));
        Some(pack.decode_header(entry(id)?.ok()?, inflate, &base).ok()?.object_size)
    }
}
