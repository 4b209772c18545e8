//! Tests on inputs made here. Those against NVIDIA's and LLVM's own tools are in `tests/e2e/inspect`.

mod containers;
mod damage;
mod loading;
mod ptx;

use super::codec::Codec;
use super::{Contents, Options};

fn read(bytes: &[u8]) -> Contents {
    super::read(bytes, &Options { hash_objects: true, ..Options::default() }).expect("the format is known")
}

fn ptx(version: &str, target: &str, kernel: &str) -> Vec<u8> {
    format!(".version {version}\n.target {target}\n.address_size 64\n.visible .entry {kernel}() {{ ret; }}\n").into()
}

fn packed(codec: Codec, bytes: &[u8]) -> Vec<u8> {
    match codec {
        Codec::Lz4 => lz4_flex::block::compress(bytes),
        Codec::Zstd => zstd::bulk::compress(bytes, 1).unwrap(),
        Codec::Zlib => {
            let mut stream = Vec::new();
            std::io::copy(&mut flate2::bufread::ZlibEncoder::new(bytes, flate2::Compression::fast()), &mut stream)
                .unwrap();
            stream
        }
    }
}

/// A fatbin's entry of PTX, whose header says `sm`.
fn entry(sm: u32, codec: Option<Codec>, text: &[u8]) -> Vec<u8> {
    let stored = codec.map_or(text.to_vec(), |codec| packed(codec, text));
    let flags: u64 = codec.map_or(0, |codec| if codec == Codec::Lz4 { 0x2000 } else { 0x8000 });
    let padded = stored.len().next_multiple_of(8);
    let mut entry = vec![0; 64 + padded];
    let mut put = |at: usize, bytes: &[u8]| entry[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, &[1, 0, 1, 1, 64]);
    put(8, &padded.to_le_bytes());
    put(16, &(stored.len() as u32).to_le_bytes());
    put(28, &sm.to_le_bytes());
    put(40, &flags.to_le_bytes());
    put(56, &text.len().to_le_bytes());
    put(64, &stored);
    entry
}

fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    [&b"\x50\xed\x55\xba\x01\x00\x10\x00"[..], &entries.len().to_le_bytes(), &entries].concat()
}

/// A bundle whose `count` entries are all the same bytes.
fn bundle(id: &str, count: usize, payload: &[u8]) -> Vec<u8> {
    let start = 32 + count * (24 + id.len());
    let row = [&start.to_le_bytes(), &payload.len().to_le_bytes(), &id.len().to_le_bytes(), id.as_bytes()].concat();
    [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &count.to_le_bytes(), &row.repeat(count), payload].concat()
}

fn ccob(version: u8, codec: Codec, bundle: &[u8]) -> Vec<u8> {
    let stream = packed(codec, bundle);
    let sizes = match version {
        1 => (bundle.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + stream.len() as u32, bundle.len() as u32].map(u32::to_le_bytes).concat(),
        _ => [32 + stream.len(), bundle.len()].map(usize::to_le_bytes).concat(),
    };
    [&b"CCOB"[..], &[version, 0, u8::from(codec == Codec::Zstd), 0], &sizes, &[0; 8], &stream].concat()
}
