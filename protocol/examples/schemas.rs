//! Writes `schemas/` anew from the types.

use std::path::Path;
use std::{fs, io};

use threadkeep_protocol::schema;

fn main() -> io::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas");
    fs::write(folder.join(schema::JSON_SCHEMA_FILE), schema::json_schema())?;
    fs::write(folder.join(schema::TYPESCRIPT_FILE), schema::typescript())
}
