//! Builds the pause program, which sleeps forever to hold the network namespace that a pod's
//! containers share.
//!
//! It is only a few instructions, so it needs no registry, no library and just one page of memory.

/// `mov eax, 34 (pause); syscall; jmp start`
const AMD64: &[u8] = &[0xb8, 34, 0, 0, 0, 0x0f, 0x05, 0xeb, 0xf7];
/// `mov x0..x3, 0; mov x8, 73 (ppoll); svc 0; b start`
const ARM64: [u32; 7] =
    [0xd280_0000, 0xd280_0001, 0xd280_0002, 0xd280_0003, 0xd280_0928, 0xd400_0001, 0x17ff_fffa];

/// `mov r7, 29 (pause); svc 0; b start`
const ARM: [u32; 3] = [0xe3a0_701d, 0xef00_0000, 0xeaff_fffc];
const ADDRESS: u64 = 0x40_0000;
const NAME: &[u8] = b"pause";
const BLOCK: usize = 512;

/// Returns a tar entry for `/pause`.
pub fn archive(platform: Option<&str>) -> Vec<u8> {
    let mut program = executable(platform.unwrap_or_default());
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..NAME.len()].copy_from_slice(NAME);
    header.set_mode(0o755);
    header.set_size(program.len() as u64);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_cksum();
    program.resize(BLOCK, 0);
    [header.as_bytes(), &program[..]].concat()
}

/// Returns the program as an ELF file with one segment.
fn executable(platform: &str) -> Vec<u8> {
    let words = |code: &[u32]| code.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    // These are the size of an address in bytes, and ELF's `e_machine` and `e_flags`.
    let (wide, machine, flags, code) = match platform {
        "linux/amd64" => (8, 62, 0, AMD64.to_vec()),
        _ if platform.starts_with("linux/arm64") => (8, 183, 0, words(&ARM64)),
        _ => (4, 40, 0x0500_0000, words(&ARM)),
    };
    let (header, segment) = if wide == 8 { (64, 56) } else { (52, 32) };
    let size = header + segment + code.len() as u64;
    let (start, readable_code) = (ADDRESS + header + segment, 5);
    let mut fields = vec![
        (u64::from(u32::from_le_bytes(*b"\x7fELF")), 4),
        (wide as u64 / 4, 1),
        (1, 1),
        (1, 2),
        (0, 8),
    ];
    fields.extend([
        (2, 2),
        (machine, 2),
        (1, 4),
        (start, wide),
        (header, wide),
        (0, wide),
        (flags, 4),
    ]);
    fields.extend([(header, 2), (segment, 2), (1, 2), (0, 6), (1, 4)]);
    fields.extend((wide == 8).then_some((readable_code, 4)));
    fields.extend([0, ADDRESS, ADDRESS, size, size].map(|value| (value, wide)));
    fields.extend((wide == 4).then_some((readable_code, 4)));
    fields.push((0x1_0000, wide));
    fields
        .into_iter()
        .flat_map(|(value, bytes)| value.to_le_bytes().into_iter().take(bytes))
        .chain(code)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_pause_program_sleeps_on_each_architecture() {
        let cases = [
            ("linux/amd64", "x86_64", "pause("),
            ("linux/arm64", "aarch64", "ppoll("),
            ("linux/arm/v6", "arm", "pause("),
        ];
        for (platform, emulator, call) in cases {
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join("a.tar"), archive(Some(platform))).unwrap();
            let script =
                format!("tar xf a.tar; timeout -s KILL 1 qemu-{emulator}-static -strace ./pause");
            let output =
                Command::new("sh").args(["-c", &script]).current_dir(&dir).output().unwrap();
            let calls = String::from_utf8_lossy(&output.stderr).matches(call).count();
            assert_eq!((output.status.code(), calls), (Some(137), 1), "{platform}: {output:?}");
        }
    }
}
