//! NumPy's `.npy` files, as the bytes of a buffer. NumPy has no bf16, so that is written as float32.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

use camino::Utf8Path;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use strum::VariantArray;

use super::data::for_each_element;
use crate::base::model::DataType;
use crate::base::sys::mapped;
use crate::base::units::format_number;

/// The type of a file's elements, and whether their bytes are in the other order. `wanted` tells what two raw bytes
/// are, as ml_dtypes saves a bf16.
fn stored_type(header: &NpyHeader, wanted: DataType) -> Result<(DataType, bool), String> {
    let unknown = || format!("it holds {}, and not plain numbers", header.dtype().descr());
    let DType::Plain(plain) = header.dtype() else { return Err(unknown()) };
    let is_stored = |known: &&DataType| {
        known.bytes() as u64 == plain.size_field()
            && match plain.type_char() {
                TypeChar::Float => known.is_float() && **known != DataType::Bf16,
                TypeChar::Int => known.is_signed() && !known.is_float(),
                TypeChar::Uint | TypeChar::Bool => !known.is_signed(),
                TypeChar::RawData => **known == DataType::Bf16 && wanted == DataType::Bf16,
                _ => false,
            }
    };
    match *DataType::VARIANTS.iter().find(is_stored).ok_or_else(unknown)? {
        DataType::U16 | DataType::I16 if wanted == DataType::Bf16 => {
            Err("its 16-bit integers could be the values or the bits of a bf16: save it as float32".into())
        }
        found => Ok((found, plain.endianness() == Endianness::Big)),
    }
}

fn show_shape(shape: &[u64]) -> String {
    let sides = Vec::from_iter(shape.iter().map(|side| format_number(*side as f64)));
    if sides.is_empty() { "1".into() } else { sides.join(" × ") }
}

/// The elements in C order, converted to `wanted`. A shape of one dimension takes any with as many elements.
pub fn read(path: &Utf8Path, wanted: DataType, shape: &[u64]) -> Result<Vec<u8>, String> {
    let read = || {
        let file = mapped::map(path.as_std_path()).map_err(|error| error.to_string())?;
        let mut data = &file[..];
        let header = NpyHeader::from_reader(&mut data).map_err(|error| format!("it is not a .npy file ({error})"))?;
        let ((stored, is_swapped), count) = (stored_type(&header, wanted)?, shape.iter().product::<u64>());
        let long_sides = |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|side| *side != 1));
        let [own, planned] = [header.shape(), shape].map(long_sides);
        if header.len() != count || own.len() > 1 && planned.len() > 1 && own != planned {
            return Err(format!(
                "it holds {} elements, and count is {}",
                show_shape(header.shape()),
                show_shape(shape)
            ));
        }
        let size = stored.bytes();
        let data = data.get(..count as usize * size).ok_or("it is cut short")?;
        let is_in_order = header.order() == Order::C;
        if stored == wanted && is_in_order && !is_swapped {
            return Ok(data.to_vec());
        }
        let place = |index: u64| {
            let sides = header.shape().iter().zip(header.strides()).rev();
            sides.fold((index, 0), |(rest, place), (side, stride)| (rest / side, place + rest % side * stride)).1
        };
        let (mut bytes, refusal) = (vec![0; count as usize * wanted.bytes()], OnceLock::new());
        for_each_element(&mut bytes, wanted, |first| {
            let (mut indices, refusal) = (first.., &refusal);
            move |_| {
                let index = indices.next().unwrap_or_default();
                let element = data[if is_in_order { index } else { place(index) } as usize * size..][..size].iter();
                let add = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
                let bits = if is_swapped { element.fold(0, add) } else { element.rev().fold(0, add) };
                wanted.checked_encode(stored.decode(bits)).unwrap_or_else(|why| {
                    refusal.get_or_init(|| format!("{why}, its element {index}"));
                    0
                })
            }
        });
        refusal.into_inner().map_or(Ok(bytes), Err)
    };
    read().map_err(|why: String| format!("cannot use {path}: {why}"))
}

/// An empty `shape` is a scalar's.
pub fn write(path: &Utf8Path, data_type: DataType, shape: &[u64], bytes: &[u8]) -> io::Result<()> {
    if data_type == DataType::Bf16 {
        let widened = Vec::from_iter(bytes.as_chunks().0.iter().flat_map(|[low, high]| [0, 0, *low, *high]));
        return write(path, DataType::F32, shape, &widened);
    }
    let kind = [("f", data_type.is_float()), ("i", data_type.is_signed())].into_iter().find(|(_, holds)| *holds);
    let sides: String = shape.iter().map(|side| format!("{side},")).collect();
    let (kind, size) = (kind.map_or("u", |(kind, _)| kind), data_type.bytes());
    let header = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({sides}), }}");
    // Version 1.0 has ten bytes before the header, which ends in a newline at a multiple of 64 bytes.
    let length = (10 + header.len() + 1).next_multiple_of(64) - 10;
    let mut file = File::create(path)?;
    file.write_all(&[b"\x93NUMPY\x01\x00", &(length as u16).to_le_bytes()[..]].concat())?;
    file.write_all(format!("{header:0$}\n", length - 1).as_bytes())?;
    file.write_all(bytes)
}
