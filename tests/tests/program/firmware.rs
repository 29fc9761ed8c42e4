//! Models inside C source and firmware images.

use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use weightspill_formats::read_models;

use crate::harness::*;

const FLASH: u32 = 0x1000_0000;

fn model(name: &str) -> Vec<u8> {
    fs::read(fixtures().join(format!("networks/{name}.tflite"))).unwrap()
}

/// Code, with the runtime's own copy of the magic, and then each model.
fn flash(models: &[&[u8]]) -> Vec<u8> {
    let code = |length: u32| (0..length).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8);
    let start = code(600).chain(*b"\x1c\0\0\0TFL3").chain(code(392));
    start.chain(models.iter().flat_map(|model| model.iter().copied().chain(code(100)))).collect()
}

fn uf2(flash: &[u8], family: Option<u32>) -> Vec<u8> {
    let block = |(index, payload): (usize, &[u8])| {
        let (flags, count) = (family.map_or(0, |_| 0x2000), flash.len().div_ceil(256) as u32);
        let header = [
            0x0A32_4655,
            0x9E5D_5157,
            flags,
            FLASH + 256 * index as u32,
            256,
            index as u32,
            count,
            family.unwrap_or(0),
        ];
        let mut block: Vec<u8> =
            header.iter().flat_map(|word| word.to_le_bytes()).chain(payload.iter().copied()).collect();
        block.resize(508, 0);
        block.into_iter().chain(0x0AB1_6F30u32.to_le_bytes())
    };
    // The format lets blocks come in any order.
    flash.chunks(256).enumerate().rev().flat_map(block).collect()
}

fn c_array(declaration: &str, bytes: &[u8], item: fn(&u8) -> String) -> String {
    let lines: String = bytes
        .chunks(12)
        .map(|line| format!("  {}, // {{ /* \r\n", line.iter().map(item).collect::<Vec<_>>().join(", ")))
        .collect();
    format!("{declaration} = {{\n{lines}}};\nconst int length = {};\n", bytes.len())
}

/// Each model's offset, length and hash.
fn listed(path: &str) -> Vec<[Value; 3]> {
    json(&["inspect", path])["models"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| ["offset", "bytes", "sha256"].map(|key| found[key].clone()))
        .collect()
}

fn entry(name: &str, offset: usize) -> [Value; 3] {
    let [_, bytes, hash] = listed(&format!("networks/{name}.tflite")).remove(0);
    [offset.into(), bytes, hash]
}

#[test]
fn keras_through_int8_and_uf2_gives_its_l2() {
    let folder = Folder::new();
    let image = folder.write("firmware.uf2", uf2(&flash(&[&model("digits_dense")]), Some(0xe48b_ff56)));
    assert_recovers(&finding(&image, "networks/digits.npz", &["--input-scale", "0.0625"]), "keras", "l2", 0.004, 0.1);
}

#[test]
fn each_model_is_found_with_its_address_length_and_hash() {
    let (folder, sine, image) = (Folder::new(), model("sine"), model("image_int8"));
    let both = flash(&[&sine, &image]);
    for (path, base) in [(folder.write("a.bin", &both), 0), (folder.write("a.uf2", uf2(&both, None)), FLASH as usize)] {
        assert_eq!(listed(&path), [entry("sine", base + 1000), entry("image_int8", base + 1100 + sine.len())]);
        assert_refused(&["audit", &path], &["2 model(s)", "--pick"]);
        assert_eq!(
            predict(&path, "networks/image.npz", &["--pick", "2"]),
            predict("networks/image_int8.tflite", "networks/image.npz", &[])
        );
    }
    for from_objcopy in ["networks/sine.elf", "networks/sine.hex"] {
        assert_eq!(listed(from_objcopy), [entry("sine", 0x0800_fff0)]);
    }
}

#[test]
fn c_arrays_are_read_in_each_style() {
    let (folder, sine) = (Folder::new(), model("sine"));
    let hex = |byte: &u8| format!("0x{byte:02x}");
    let styles = [
        c_array("unsigned char sine_tflite[]", &sine, hex),
        c_array(
            "#include \"a{b.h\"\n/* old: {1, 2} */ alignas(16) const uint8_t g_model[] DATA_ALIGN_ATTRIBUTE",
            &sine,
            |byte| format!("0X{byte:X}u"),
        ),
        c_array(
            "const int sizes[2] = {1, 2};\nnamespace {\nconst signed char m[99] __attribute__((aligned(16), section(\".m\")))",
            &sine,
            |byte| (*byte as i8).to_string(),
        ),
    ];
    for source in styles {
        assert_eq!(listed(&folder.write("model.h", source)), [entry("sine", 0)]);
    }
    let whole = c_array("char m[]", &sine, hex);
    assert_refused(&["inspect", &folder.write("cut.cc", &whole[..whole.len() / 2])], &["cut.cc", "cut short"]);
}

#[test]
fn an_image_without_a_model_says_so() {
    let folder = Folder::new();
    let code = &flash(&[])[..600];
    for image in [folder.write("empty.bin", code), folder.write("empty.uf2", uf2(code, None))] {
        assert_refused(&["audit", &image], &["empty.", "no TFLite model", "--oracle-command"]);
        assert!(listed(&image).is_empty());
    }
    assert_refused(&["audit", &folder.write("cut.bin", &flash(&[&model("sine")])[..1900])], &["cut.bin", "not whole"]);
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_containers_are_refused_by_name_or_survived(kind in 0..3usize, cut in prop::option::of(any::<Index>()), place: Index, bit in 0..8u8) {
        let (folder, sine) = (Folder::new(), model("sine"));
        let (name, mut bytes) = match kind {
            0 => ("a.bin", flash(&[&sine])),
            1 => ("a.uf2", uf2(&flash(&[&sine]), Some(1))),
            _ => ("a.cc", c_array("char m[]", &sine, u8::to_string).into_bytes()),
        };
        *place.get_mut(&mut bytes) ^= 1 << bit;
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        if let Err(error) = read_models(folder.write(name, bytes).as_ref()) {
            prop_assert!(error.to_string().contains(name));
        }
    }
}
