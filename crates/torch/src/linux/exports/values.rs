//! Lists, strings and optionals.

use std::ffi::c_char;

use super::{Array, Name, Out};
use crate::platform::codes::Device;
use crate::platform::cxx;
use crate::platform::value::{List, Text, new_text};

const NULL: &str = "a handle is null";

exports! {
    fn torch_new_list_reserve_size(capacity: usize, out: Out<'_, Box<List>>) {
        let mut list = List::new();
        list.try_reserve(capacity)?;
        out.set(Box::new(list))
    }
    fn torch_list_size(list: Option<&List>, out: Out<'_, usize>) {
        out.set(list.ok_or(NULL)?.len())
    }
    fn torch_list_get_item(list: Option<&List>, index: usize, out: Out<'_, u64>) {
        out.set(*list.ok_or(NULL)?.get(index).ok_or("a list's index is out of range")?)
    }
    fn torch_list_set_item(list: Option<&mut List>, index: usize, item: u64) {
        *list.ok_or(NULL)?.get_mut(index).ok_or("a list's index is out of range")? = item;
        Ok(())
    }
    fn torch_list_push_back(list: Option<&mut List>, item: u64) {
        list.ok_or(NULL)?.push(item);
        Ok(())
    }
    fn torch_delete_list(list: Option<Box<List>>) {
        drop(list);
        Ok(())
    }

    fn torch_new_string_handle(bytes: Array<u8>, len: usize, out: Out<'_, Box<Text>>) {
        // SAFETY: `len` is its length.
        out.set(new_text(unsafe { bytes.items(len.try_into()?) }?))
    }
    fn torch_string_length(text: Option<&Text>, out: Out<'_, usize>) {
        out.set(text.ok_or(NULL)?.len() - 1)
    }
    fn torch_string_c_str(text: Option<&Text>, out: Out<'_, *const c_char>) {
        out.set(text.ok_or(NULL)?.as_ptr().cast())
    }
    fn torch_delete_string(text: Option<Box<Text>>) {
        drop(text);
        Ok(())
    }

    fn torch_new_stable_ivalue(out: Out<'_, *mut u64>) {
        out.set(cxx::new(0))
    }
    fn torch_delete_stable_ivalue(value: Option<std::ptr::NonNull<u64>>) {
        // SAFETY: the library gives up a value that `new` made.
        unsafe { cxx::delete(value.ok_or(NULL)?.as_ptr()) };
        Ok(())
    }

    fn torch_parse_device_string(text: Name, kind: Out<'_, i32>, index: Out<'_, i32>) {
        let device = Device::parse(&text.text())?;
        kind.set(device.0).and(index.set(device.1))
    }
}
