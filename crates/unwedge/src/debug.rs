//! `Debug` for the handles, so that a struct which holds them can derive it. What they reach may be secret.

use std::fmt;

use crate::{settings::Live, *};

macro_rules! name_only {
    ($($name:ident $(<$($parameter:ident),*>)?),*) => {$(
        impl$(<$($parameter),*>)? fmt::Debug for $name$(<$($parameter),*>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

name_only! {
    Children<T>, Conditions, Context, Controllers, Events, Index<T>, Live<T>, NamespaceList, Namespaces, PolledAll<V>,
    PolledEach<A, V>, Reader<T>, Recorder, StatusWriter<T>, Trigger, Writer<T>
}
