//! What to do about each of the driver's errors that is the machine's fault. The numbers are `cuda.h`'s.

use opdock_plugin_gpu::{Code, is_wsl};

/// Where the driver runs, which decides what a user can do about it.
#[derive(Clone, Copy)]
enum System {
    Linux,
    Wsl,
    Windows,
}

pub(crate) fn remedy(code: Code, is_starting: bool) -> Option<&'static str> {
    let system = match () {
        () if cfg!(windows) => System::Windows,
        () if is_wsl() => System::Wsl,
        () => System::Linux,
    };
    let starting = is_starting.then(|| while_starting(code, system));
    starting.flatten().or_else(|| at_any_time(code))
}

fn while_starting(Code(code): Code, system: System) -> Option<&'static str> {
    use System::{Linux, Windows, Wsl};
    Some(match (code, system) {
        (2, Windows) => "end the programs that fill the GPU's memory, which nvidia-smi lists",
        (2, _) => {
            "end the processes that fill the GPU's memory, which nvidia-smi lists, and lift any \
             `ulimit -v`, as the driver reserves much address space"
        }
        (101, _) => {
            "list each GPU at most once in CUDA_VISIBLE_DEVICES, and only those that nvidia-smi shows"
        }
        (304 | 800, Linux) => {
            "a sandbox may be refusing the driver a system call, or /proc or /sys; relax its \
             seccomp or AppArmor profile"
        }
        (801, _) => {
            "this driver does not support the GPU or this virtual machine's share of it; install one that does"
        }
        (804, _) => {
            "a forward-compatibility library works only on data-centre GPUs; take its `compat` \
             folder off the library path, or reboot if the driver was just upgraded"
        }
        (803, Linux) => {
            "the library and the kernel module differ; take any `compat` folder off the library \
             path, or reboot if the driver was just upgraded"
        }
        (3 | 999, Linux) => {
            "after a suspend, reload the module with `sudo rmmod nvidia_uvm && sudo modprobe \
             nvidia_uvm`, or reboot; `dmesg` shows any other fault of the driver"
        }
        (3 | 304 | 500 | 800 | 803 | 999, Wsl) => {
            "update the Windows driver and run `wsl --shutdown`, and install no Linux driver inside \
             WSL; for a container, also update Docker Desktop or the NVIDIA Container Toolkit"
        }
        (500, Linux) => {
            "part of the driver is missing; reinstall it, or for a container update the NVIDIA Container Toolkit"
        }
        (3 | 304 | 500 | 803 | 999, Windows) => {
            "reboot, and reinstall the NVIDIA driver if that does not help"
        }
        _ => return None,
    })
}

fn at_any_time(Code(code): Code) -> Option<&'static str> {
    Some(match code {
        36 => "update the NVIDIA driver",
        46 => {
            "the GPU's compute mode lets in one process or none; end the process that has it, or \
             run `nvidia-smi --compute-mode=DEFAULT` as an administrator"
        }
        102 => "this virtual GPU has no licence; `nvidia-smi -q` shows its licence status",
        214 => {
            "the GPU's memory has a fault; reset the GPU or reboot, and check `nvidia-smi -q -d ECC`"
        }
        802 => {
            "start the nvidia-fabricmanager service, whose version must be the driver's, and wait until it is ready"
        }
        805..=807 => {
            "restart the MPS control daemon as this user, or unset CUDA_MPS_PIPE_DIRECTORY to do without it"
        }
        808 | 809 => "the MPS server is full; end some of its clients",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_linux_itself_is_told_to_use_its_tools() {
        for code in (0..1000).map(Code) {
            for system in [System::Windows, System::Wsl] {
                let remedies = [while_starting(code, system), at_any_time(code)];
                let text = String::from_iter(remedies.into_iter().flatten());
                assert!(
                    !text.contains("modprobe") && !text.contains("dmesg"),
                    "{text}"
                );
                let is_windows = matches!(system, System::Windows);
                assert!(
                    !is_windows || !text.contains(".so") && !text.contains("ulimit"),
                    "{text}"
                );
            }
        }
        assert!(
            while_starting(Code(999), System::Wsl)
                .unwrap()
                .contains("wsl --shutdown")
        );
    }
}
