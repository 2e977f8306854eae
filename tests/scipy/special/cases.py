"""Where each function is checked: a list of values for each argument, of which every combination is used.

An argument whose values are Python integers is not differentiated.
"""

REAL = [-7.3, -0.4, 0.0, 0.6, 2.5, 11.0]
POSITIVE = [0.03, 0.7, 2.5, 11.0]
UNIT = [0.02, 0.4, 0.5, 0.93]
INSIDE = [-0.9, 0.0, 0.35]
COMPLEX = [0.3 + 0.4j, -2.1 + 1.5j, 1.2 - 0.7j, 9 - 1j, -1.5 + 8j]
SHAPE = [0.3, 1.0, 6.5]
ORDER = [-1.3, 0.0, 2.0, 5.5]
DEGREE = [0, 1, 2, 7]


def _each(names, *arguments):
    return [(name, arguments) for name in names.split()]


CASES = [
    *_each("j0 j1 i0 i1 airy erf erfc erfcx dawsn ndtr log_ndtr exprel exp10 cosm1 rgamma", REAL),
    *_each("log_expit softplus sindg cosdg tandg expit sinc exp2 expm1", REAL),
    *_each("i0e i1e", [-200.0, -3.0, 0.4, 2.5, 150.0]),
    *_each("y0 y1 k0 k1 k0e k1e airye expi exp1 sici shichi spence gamma loggamma gammaln", POSITIVE),
    *_each("digamma psi cotdg ellipkm1 entr cbrt log1p", POSITIVE),
    *_each("k0e k1e", [150.0]),
    *_each("erfi fresnel wofz wrightomega", [-3.0, 0.0, 0.6]),
    *_each("spence", [0.8, 1.0]),
    *_each("rgamma", [-3.0, -1.0]),
    *_each("gammasgn round", [-1.4, 2.2]),
    *_each("zeta zetac", [-6.5, -2.0, 0.0, 0.5, 3.0]),
    *_each("zeta", [1.5, 4.0], POSITIVE),
    *_each("lambertw", [-2 + 0.1j, 0j, 1.5 + 0j, 40 - 3j], [0]),
    *_each("lambertw", COMPLEX, [-1, 2]),
    *_each("airy airye erf erfc erfcx erfi dawsn wofz ndtr log_ndtr gamma loggamma rgamma digamma", COMPLEX),
    *_each("expi exp1 sici shichi spence wrightomega", COMPLEX),
    *_each("fresnel", COMPLEX[:3]),
    *_each("erfinv erfcinv ndtri logit", UNIT),
    *_each("ndtri_exp", [-900.0, -3.0, -0.1]),
    *_each("ellipk ellipe", [-30.0, 0.0, 0.5, 0.95]),
    *_each("ellipkinc ellipeinc", [-4.0, 0.0, 0.8, 7.0], [-2.0, 0.0, 0.9]),
    *_each("ellipj", [-4.0, 0.0, 0.8], UNIT),
    *_each("elliprf elliprd elliprg", SHAPE, SHAPE, SHAPE),
    *_each("elliprj", SHAPE, [1.0], SHAPE, [-0.4, 1.0, 3.0]),
    *_each("elliprc", SHAPE, [-0.4, 1.0, 3.0]),
    *_each("agm rel_entr kl_div powm1 xlogy xlog1py", SHAPE, SHAPE),
    *_each("jv jn yv iv kv jve yve ive kve jvp yvp ivp kvp", ORDER, [0.4, 2.5, 11.0]),
    *_each("ive kve", [0.5, 3.0], [400.0]),
    *_each("jv yv iv kv jve yve ive kve hankel1 hankel2 hankel1e hankel2e h1vp h2vp", [0, 3], COMPLEX),
    *_each("jv iv jvp", [0, 1, 2], [-1.5, 0.0]),
    *_each("yn kn expn struve modstruve spherical_yn hankel1", [0, 1, 4], POSITIVE[1:]),
    *_each("spherical_jn spherical_in", [0, 1, 2, 5], REAL),
    *_each("spherical_yn spherical_kn", [0, 3], [-2.0, 0.7]),
    *_each("spherical_jn spherical_yn spherical_in spherical_kn", [0, 3], COMPLEX),
    *_each("polygamma", [0, 1, 3], POSITIVE),
    *_each("poch", [-3.0, -1.4, 0.0, 0.3, 6.5], [0.2, 1.7, 4.0]),
    *_each("poch", [-4.0, -2.0, 0.0], [0, 1, 3]),
    *_each("binom", [-2.5, 0.0, 3.0, 40.5], [-2.0, 0.0, 1.3, 5.0]),
    *_each("beta", [-2.5, 0.5, 7.0], [0.5, 4.2]),
    *_each("betaln", SHAPE, SHAPE),
    *_each("comb perm", [4.5, 30.0], [1.0, 3.0, 50.0]),
    *_each("factorial", [-2.0, 0.5, 6.0]),
    *_each("voigt_profile", [-30.0, 0.0, 1.2], [0.1, 2.0], [0.05, 1.5]),
    *_each("owens_t", [-1.5, 0.0, 0.7], [-3.0, 0.0, 0.6]),
    *_each("huber pseudo_huber", [0.5, 3.0], [-2.0, 0.0, 0.3]),
    *_each("radian", [30.0], [2.0], [5.0]),
    *_each("boxcox boxcox1p", POSITIVE, [-1.5, 0.0, 0.4]),
    *_each("inv_boxcox inv_boxcox1p", [-0.5, 0.0, 0.4], [-1.5, 0.0, 0.4]),
    *_each("hyp0f1", [-1.5, 0.4, 3.0], [-40.0, 0.0, 2.0]),
    *_each("hyp1f1", [-3.0, 0.0, 1.5], [0.7, 4.0], [-20.0, 0.0, 6.0]),
    *_each("hyp2f1", [-2.0, 0.6], [1.3], [0.8, 4.4], [-6.0, 0.0, 0.4, 0.9]),
    *_each("hyp2f1", [1], [2], [4], COMPLEX[:3]),
    *_each("hyp1f1", [1], [3], COMPLEX),
    *_each("hyperu", [0, 2], [1, 3], POSITIVE[1:]),
    *_each("eval_legendre eval_chebyt eval_chebyu", [-4, -2, -1, *DEGREE], [-1.0, 1.0, 1.5, *INSIDE]),
    *_each("eval_chebyc eval_chebys eval_sh_chebyt eval_sh_chebyu eval_sh_legendre", DEGREE, INSIDE),
    *_each("eval_laguerre eval_hermite eval_hermitenorm", DEGREE, REAL),
    *_each("eval_legendre eval_chebyt eval_laguerre", [0, 1, 3], COMPLEX[:3]),
    *_each("eval_gegenbauer eval_genlaguerre", DEGREE, SHAPE, [1.0, *INSIDE]),
    *_each("eval_jacobi", DEGREE, [-0.5, 2.0], [-0.5, 1.5], [1.0, *INSIDE]),
    *_each("eval_sh_jacobi", DEGREE, [3.0], [1.5], UNIT),
    *_each("lpmv", [-2, 0, 1, 2], [2, 5], INSIDE),
    *_each("lpmv", [3], [1], INSIDE),
    *_each("legendre_p", DEGREE, INSIDE),
    *_each("sph_legendre_p", [0, 1, 4], [-2, 0, 1, 4], [-0.5, 1.0, 4.0]),
    *_each("sph_harm_y", [1, 4], [-1, 0, 1], [0.2, 2.0], [-1.0, 0.0]),
    *_each("gammainc gammaincc chdtr chdtrc", SHAPE, POSITIVE),
    *_each("gammaincinv gammainccinv chdtri stdtrit", SHAPE, UNIT),
    *_each("betainc betaincc betaincinv betainccinv fdtri gdtrix", [0.8, 6.5], [0.7, 1.0, 4.0], UNIT),
    *_each("fdtr fdtrc gdtr gdtrc", SHAPE, SHAPE, POSITIVE[:3]),
    *_each("stdtr", SHAPE, [-7.3, -0.04, 0.0, 2.5]),
    *_each("pdtr pdtrc", [0, 3], POSITIVE),
    *_each("pdtri", [0, 3], UNIT),
    *_each("bdtr bdtrc nbdtr nbdtrc", [0, 2, 5], [5], UNIT),
    *_each("chdtriv pdtrik", [0.3, 0.8], [4.0]),
    *_each("btdtria gdtria", [0.3], [2.0], [0.6]),
    *_each("btdtrib gdtrib", [2.0], [0.3], [0.6]),
    *_each("stdtridf", [0.9], [1.7]),
    *_each("chndtr", POSITIVE, [1, 4], [0.2, 9.0]),
    *_each("chndtrix", UNIT, [3], [0.2, 9.0]),
]
