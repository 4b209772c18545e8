//! The folder of one plan on many hosts: `hosts.json`, and a run directory for each host.

use std::fs::{self, File, OpenOptions};
use std::io;

use camino::{Utf8Path, Utf8PathBuf};

use super::write::{link_as_latest, lock, names};
use super::{Error, read_json, write_json};
use crate::base::model::Registry;
use crate::results::record::{self, Hosts};

/// It holds a lock for as long as it lives, so that no two processes drive the same hosts.
pub struct HostsDir {
    path: Utf8PathBuf,
    _lock: File,
}

impl HostsDir {
    /// Makes `out/<utc>-<plan>`, named as a run directory is, and gives `hosts` its id.
    pub fn create(out: &Utf8Path, hosts: &mut Hosts) -> Result<Self, Error> {
        fs::create_dir_all(out).map_err(Error::io("create the folder", out))?;
        for name in names(hosts.started, &hosts.plan.name) {
            match fs::create_dir(out.join(&name)) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => continue,
                made => made.map_err(Error::io("create a run directory in", out))?,
            }
            hosts.run_id = name;
            break;
        }
        let dir = Self::locked(&out.join(&hosts.run_id))?;
        dir.write(hosts).map(|()| dir)
    }

    pub fn reopen(path: &Utf8Path, registry: &Registry) -> Result<(Self, Hosts), Error> {
        let (dir, file) = (Self::locked(path)?, path.join(record::HOSTS_FILE));
        match read_json::<Hosts>(&file)? {
            Hosts { v: found, .. } if found > record::VERSION => Err(Error::TooNew { path: file, found }),
            mut hosts => {
                registry.restore(&mut hosts.plan);
                Ok((dir, hosts))
            }
        }
    }

    fn locked(path: &Utf8Path) -> Result<Self, Error> {
        // NFS locks only a file that is open for writing.
        let file = OpenOptions::new().create(true).append(true).open(path.join(".lock"));
        let file = file.map_err(Error::io("write in", path))?;
        lock(&file, path)?;
        Ok(Self { path: path.to_owned(), _lock: file })
    }

    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    pub fn link_as_latest(&self) -> Result<(), Error> {
        link_as_latest(&self.path)
    }

    pub fn write(&self, hosts: &Hosts) -> Result<(), Error> {
        write_json(&self.path.join(record::HOSTS_FILE), hosts)
    }
}
