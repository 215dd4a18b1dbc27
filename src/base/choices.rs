//! Enums whose variants have names in the configuration text.

/// `a, b, c`.
pub(crate) fn listed<'a>(names: impl Iterator<Item = &'a str> + Clone) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        names.clone().enumerate().try_for_each(|(at, name)| write!(f, "{}{name}", if at == 0 { "" } else { ", " }))
    })
}

/// Declares the enum with `ALL`, `name`, `Display` and a `FromStr` that ignores case.
macro_rules! named_choices {
    (
        $(#[$meta:meta])*
        pub enum $type:ident for $setting:literal { $($(#[$variant_meta:meta])* $variant:ident = $name:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type { $($(#[$variant_meta])* $variant,)* }

        impl $type {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that settings use.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                Self::ALL.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
                    let allowed = $crate::base::choices::listed([$($name),*].into_iter());
                    $crate::Error::InvalidSetting($crate::base::fallible::message!("{} cannot be {text:?}: it is one of {allowed}", $setting))
                })
            }
        }
    };
}
pub(crate) use named_choices;
