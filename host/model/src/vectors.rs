//! Choosing vector instructions at run time.

/// Runs an `#[inline(always)]` closure with the processor's widest vectors. pulp takes closures itself, but through
/// `FnOnce`, whose shim is not always inlined and then has no vectors.
#[inline]
pub fn vectorised(work: impl FnMut()) {
    struct Work<F>(F);
    impl<F: FnMut()> pulp::WithSimd for Work<F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: pulp::Simd>(mut self, _: S) {
            (self.0)();
        }
    }
    pulp::Arch::new().dispatch(Work(work));
}
