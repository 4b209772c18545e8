//! Models as they lie on people's disks.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::tempdir;

use super::model_files::safetensors::{self, write_folder};
use super::model_files::{published, write_sparse};
use super::{counted, open_config, open_gguf, open_safetensors, refused};
use crate::base::llm::{Format, open, open_as};

#[test]
fn any_shard_of_a_gguf_gives_the_whole_model() {
    let (folder, whole) = (tempdir().unwrap(), counted(&open_gguf(&published::small()).unwrap()));
    let shards = published::small().write_shards(folder.path().join("m"), 3);
    for path in shards.iter().chain([&folder.path().into()]) {
        let model = open(path).unwrap();
        assert_eq!(counted(&model), whole);
        assert_eq!(model.files, shards.iter().map(|path| path.display().to_string()).collect::<Vec<_>>());
    }
    fs::rename(&shards[1], folder.path().join("renamed.gguf")).unwrap();
    refused(open(&shards[2]), "m-00002-of-00003.gguf: this shard is missing");
    refused(open(folder.path().join("renamed.gguf")), "one of 3 shards");
    fs::copy(&shards[2], &shards[1]).unwrap();
    refused(open(&shards[0]), "holds shard 3");
}

#[test]
fn version_2_and_a_real_tokenizer_change_nothing() {
    let (folder, plain) = (tempdir().unwrap(), counted(&open_gguf(&published::small()).unwrap()));
    let (mut header, data_bytes) = published::small().tokenizer(250_000).header();
    header[4] = 2;
    write_sparse(&folder.path().join("blob"), &header, data_bytes);
    assert_eq!(counted(&open(folder.path().join("blob")).unwrap()), plain);
}

#[test]
fn ollama_s_manifest_leads_to_its_blob() {
    let folder = tempdir().unwrap();
    let blob = published::small().write(folder.path().join("blobs/sha256-ab12"));
    let media = |kind: &str| format!("application/vnd.ollama.image.{kind}");
    let layer = |kind, digest: &str| json!({"mediaType": media(kind), "digest": digest, "size": 7});
    let manifest = folder.path().join("manifests/registry.ollama.ai/library/small/latest");
    let layers = json!({"layers": [layer("projector", "sha256:00"), layer("model", "sha256:ab12")]});
    write_sparse(&manifest, layers.to_string().as_bytes(), 0);
    let model = open(&manifest).unwrap();
    assert_eq!((model.tensor_bytes(), model.notes.len()), (open(&blob).unwrap().tensor_bytes(), 1));
    fs::remove_file(blob).unwrap();
    refused(open(&manifest), "Run `ollama pull` again");
}

#[test]
fn a_folder_of_several_ggufs_lists_them() {
    let folder = tempdir().unwrap();
    refused(open(folder.path()), "it has no GGUF, safetensors or config.json");
    for name in ["m-Q8_0.gguf", "mmproj-f16.gguf", "._m-Q8_0.gguf"] {
        published::small().write(folder.path().join(name));
    }
    assert!(open(folder.path()).unwrap().files[0].ends_with("/m-Q8_0.gguf"));
    published::small().write_shards(folder.path().join("m-F16"), 2);
    refused(open(folder.path()), "Name one of these:\n  m-F16-00001-of-00002.gguf\n  m-Q8_0.gguf");
}

#[test]
fn safetensors_are_found_from_their_folder_their_index_or_any_shard() {
    let (folder, (config, tensors)) = (tempdir().unwrap(), safetensors::small());
    let whole = counted(&open_safetensors(&config, &tensors).unwrap());
    let path = write_folder(folder.path(), &config, &tensors, 3);
    // Mistral publishes a second copy beside the shards.
    fs::copy(path.join("model-00001-of-00003.safetensors"), path.join("consolidated.safetensors")).unwrap();
    for name in ["", "model.safetensors.index.json", "model-00002-of-00003.safetensors"] {
        assert_eq!(counted(&open(path.join(name)).unwrap()), whole, "{name}");
    }
    assert_eq!(open(path.join("config.json")).unwrap().format, Format::Config);
    let fp8 = "fp8".parse().unwrap();
    assert_eq!(open_as(&path, Some(&fp8)).unwrap().format, Format::Config);
    refused(open_as(path.join("consolidated.safetensors"), Some(&fp8)), "only for a config.json");

    fs::remove_file(path.join("model.safetensors.index.json")).unwrap();
    fs::remove_file(path.join("consolidated.safetensors")).unwrap();
    assert_eq!(counted(&open(&path).unwrap()), whole);
    fs::remove_file(path.join("config.json")).unwrap();
    refused(open(&path), "there is no config.json beside it");
    fs::remove_file(path.join("model-00003-of-00003.safetensors")).unwrap();
    refused(open(&path), "model-00003-of-00003.safetensors: this shard is missing");
}

#[test]
fn the_hub_s_cache_is_read_through_its_links() {
    let (folder, (config, tensors)) = (tempdir().unwrap(), safetensors::small());
    let (repository, plain) = (folder.path(), write_folder(folder.path().join("blobs"), &config, &tensors, 1));
    let whole = counted(&open(&plain).unwrap());
    write_sparse(&repository.join("refs/main"), b"c0ffee", 0);
    fs::create_dir_all(repository.join("snapshots/c0ffee")).unwrap();
    for (name, blob) in [("config.json", "01"), ("model.safetensors", "02")] {
        fs::rename(plain.join(name), plain.join(blob)).unwrap();
        symlink(format!("../../blobs/{blob}"), repository.join("snapshots/c0ffee").join(name)).unwrap();
    }
    for name in ["", "snapshots/c0ffee", "snapshots/c0ffee/model.safetensors"] {
        assert_eq!(counted(&open(repository.join(name)).unwrap()), whole, "{name}");
    }
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let (folder, config) = (tempdir().unwrap(), safetensors::small().0);
    let (clean, text) = (counted(&open_config(&config, None).unwrap()), format!("{config:#}"));
    let python = text.replacen('{', r#"{"note": "\\\" NaN \\", "limit": [-Infinity, Infinity, NaN],"#, 1);
    let marked = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [python.into_bytes(), marked.into_bytes(), utf16] {
        fs::write(folder.path().join("saved (1).txt"), saved).unwrap();
        assert_eq!(counted(&open(folder.path().join("saved (1).txt")).unwrap()), clean);
    }
}

#[test]
fn what_is_no_model_is_named_for_what_it_is() {
    let folder = tempdir().unwrap();
    for (name, content, cause) in [
        ("m.gguf", "", "it is empty"),
        ("m.gguf", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.gguf", "<!doctype html>", "a web page"),
        ("m.gguf", "\0\0\0\0\0\0\0\0", "does not start with `GGUF`"),
        ("m.bin", "tjgg\x03\0\0\0", "before GGUF"),
        ("m.bin", "PK\x03\x04", "not GGUF, safetensors or a config.json"),
        ("config.json", "{\"model_type\": ", "its JSON cannot be read"),
        ("config.json", "{}", "no `model_type`"),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
        refused(open(folder.path().join(name)), cause);
    }
    refused(open(folder.path().join("none.gguf")), "none.gguf: there is no such file");
    refused(open("/dev/zero"), "not a regular file");
}
