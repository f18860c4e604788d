//! Our NVTX struct and numbers against NVIDIA's own headers.

use std::mem::offset_of;

use lanescope_host::nvtx::{self, Attributes};
use lanescope_testkit::Cuda;

#[test]
fn they_are_the_headers() {
    let mut values: Vec<_> = [
        ("sizeof(nvtxEventAttributes_t)", size_of::<Attributes>()),
        ("offsetof(nvtxEventAttributes_t, size)", offset_of!(Attributes, size)),
        ("offsetof(nvtxEventAttributes_t, messageType)", offset_of!(Attributes, message_type)),
        ("offsetof(nvtxEventAttributes_t, message)", offset_of!(Attributes, message)),
        ("sizeof(NvtxExportTableCallbacks)", size_of::<nvtx::Callbacks>()),
        ("NVTX_ETID_CALLBACKS", nvtx::EXPORT_TABLE_CALLBACKS as usize),
        ("NVTX_CB_MODULE_CORE", nvtx::MODULE_CORE as usize),
        ("NVTX_CB_MODULE_CORE2", nvtx::MODULE_CORE2 as usize),
        ("NVTX_MESSAGE_TYPE_ASCII", nvtx::MESSAGE_ASCII as usize),
        ("NVTX_MESSAGE_TYPE_UNICODE", nvtx::MESSAGE_UNICODE as usize),
        ("NVTX_MESSAGE_TYPE_REGISTERED", nvtx::MESSAGE_REGISTERED as usize),
    ]
    .map(|(c, value)| (c.to_owned(), value))
    .into();
    for (module, index, name, _) in nvtx::handlers() {
        values.push((
            format!("NVTX_CBID_{}_{name}", if module == nvtx::MODULE_CORE { "CORE" } else { "CORE2" }),
            index,
        ));
    }
    for cuda in ["13.0", "13.5"].into_iter().filter_map(Cuda::find) {
        cuda.assert_values(&["nvtx3/nvToolsExt.h"], &values);
    }
}
