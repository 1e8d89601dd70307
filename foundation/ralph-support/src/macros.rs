//! Macros that spare trait implementations which only forward, or only name a type.

/// Implements a trait for `Box` and `Arc` of any type that has it.
#[macro_export]
macro_rules! forward {
    ($Trait:ident $methods:tt) => {
        $crate::forward!(@for Box<T>, $Trait $methods);
        $crate::forward!(@for std::sync::Arc<T>, $Trait $methods);
    };
    (@for $Pointer:ty, $Trait:ident {
        $(fn $name:ident(&self $(, $arg:ident: $Arg:ty)*) $(-> $Out:ty)?;)*
        $(async fn $a_name:ident(&self $(, $a_arg:ident: $AArg:ty)*) -> $AOut:ty;)*
    }) => {
        // A method that is not forwarded would silently fall back to its default.
        #[deny(clippy::missing_trait_methods)]
        #[async_trait::async_trait]
        impl<T: $Trait + ?Sized> $Trait for $Pointer {
            $(fn $name(&self $(, $arg: $Arg)*) $(-> $Out)? {
                (**self).$name($($arg),*)
            })*
            $(async fn $a_name(&self $(, $a_arg: $AArg)*) -> $AOut {
                (**self).$a_name($($a_arg),*).await
            })*
        }
    };
}

/// Implements `Debug` by name alone, for types that hold trait objects or closures.
#[macro_export]
macro_rules! opaque_debug {
    ($($Type:ident),*) => {$(
        impl std::fmt::Debug for $Type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($Type)).finish_non_exhaustive()
            }
        }
    )*};
}
