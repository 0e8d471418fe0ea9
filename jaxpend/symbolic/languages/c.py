"""Equations as C99."""

import math
import textwrap

from sympy.printing.c import C99CodePrinter

from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages.program import filled, in_floats, legend, program

_TEMPLATE = """\
/*
{legend}
 * Matrices are stored row by row.
 */
#include <math.h>

enum {{ JP_N = {n}, JP_STATES = {k}, JP_INPUTS = {m}, JP_PARAMS = {count} }};
const double jp_params[] = {{{values}}};

{sinc}void jp_matrices(const double *q, const double *v, «const double *z, »double t,
                 const double *p, double *M, double *C, double *K, double *F,
                 double *r, double *q0«, double *G, double *Az, double *Bz, double *cz»)
{{
    (void)q, (void)v, «(void)z, »(void)t, (void)p;
    for (int i = 0; i < JP_N * JP_N; i++) M[i] = C[i] = K[i] = 0;
    for (int i = 0; i < JP_N * JP_INPUTS; i++) F[i] = 0;
    for (int i = 0; i < JP_N; i++) r[i] = q0[i] = 0;«
    for (int i = 0; i < JP_N * JP_STATES; i++) G[i] = 0;
    for (int i = 0; i < JP_STATES * (2 * JP_N + JP_STATES); i++) Az[i] = 0;
    for (int i = 0; i < JP_STATES * JP_INPUTS; i++) Bz[i] = 0;
    for (int i = 0; i < JP_STATES; i++) cz[i] = 0;»
{body}
}}

/* With w = 2 JP_N + JP_STATES, A is w by w, B is w by JP_INPUTS, and c has w entries. */
void jp_sdc(const double *q, const double *v, «const double *z, »double t, const double *p,
            double *A, double *B, double *c, double *q0)
{{
    enum {{ n = JP_N, m = JP_INPUTS, s = JP_STATES, w = 2 * n + s }};
    double M[n * n], C[n * n], K[n * n], F[n * m + 1], r[n]«, G[n * s]»;
    jp_matrices(q, v, «z, »t, p, M, C, K, F, r, q0«, G, A + 2 * n * w, B + 2 * n * m, c + 2 * n»);
    for (int k = 0; k < n; k++) /* Gauss-Jordan: M is positive definite */
        for (int i = 0; i < n; i++) {{
            const double share = M[i * n + k] / M[k * n + k];
            if (i == k) continue;
            for (int j = 0; j < n; j++) {{
                M[i * n + j] -= share * M[k * n + j];
                C[i * n + j] -= share * C[k * n + j];
                K[i * n + j] -= share * K[k * n + j];
            }}
            for (int j = 0; j < m; j++) F[i * m + j] -= share * F[k * m + j];«
            for (int j = 0; j < s; j++) G[i * s + j] -= share * G[k * s + j];»
            r[i] -= share * r[k];
        }}
    for (int i = 0; i < n; i++) {{
        const double pivot = M[i * n + i];
        double *top = A + i * w, *bottom = A + (n + i) * w;
        for (int j = 0; j < n; j++) {{
            top[j] = 0, top[n + j] = i == j;
            bottom[j] = -K[i * n + j] / pivot, bottom[n + j] = -C[i * n + j] / pivot;
        }}
        for (int j = 0; j < m; j++) B[i * m + j] = 0, B[(n + i) * m + j] = F[i * m + j] / pivot;«
        for (int j = 0; j < s; j++) top[2 * n + j] = 0, bottom[2 * n + j] = G[i * s + j] / pivot;»
        c[i] = 0, c[n + i] = -r[i] / pivot;
    }}
}}

void jp_acceleration(const double *q, const double *v, «const double *z, »const double *u,
                     double t, const double *p, double *a«, double *dz»)
{{
    enum {{ n = JP_N, m = JP_INPUTS, s = JP_STATES, w = 2 * n + s }};
    double A[w * w], B[w * m + 1], c[w], q0[n];
    jp_sdc(q, v, «z, »t, p, A, B, c, q0);
    for (int i = n; i < w; i++) {{
        const double *row = A + i * w;
        for (int j = 0; j < n; j++) c[i] += row[j] * (q[j] - q0[j]) + row[n + j] * v[j];«
        for (int j = 0; j < s; j++) c[i] += row[2 * n + j] * z[j];»
        for (int j = 0; j < m; j++) c[i] += B[i * m + j] * u[j];
    }}
    for (int i = 0; i < n; i++) a[i] = c[n + i];«
    for (int i = 0; i < s; i++) dz[i] = c[2 * n + i];»
}}
"""
_SINC = "static double sinc_(double x) { return x == 0 ? 1 : sin(x) / x; }\n\n"


def write(equations: MatrixForm) -> str:
    found = program(equations)
    code = in_floats(C99CodePrinter({"math_macros": {}, "user_functions": {"sinc_": "sinc_"}}))
    lines = [f"const double {symbol} = {argument}[{k}];" for symbol, argument, k in found.unpacked]
    lines += [f"const double {symbol} = {code(value)};" for symbol, value in found.steps]
    for name, entries in found.entries.items():
        width = found.shapes[name][1]
        lines += [f"{name}[{i * width + j}] = {code(x)};" for (i, j), x in entries.items()]
    body = "\n".join("    " + " ".join(line.split()) for line in lines)
    values = [repr(x) if math.isfinite(x) else "NAN" for x in equations.values.values()]
    return filled(
        _TEMPLATE,
        equations,
        legend=textwrap.indent("\n".join(legend(equations)), " * "),
        count=len(values),
        values=", ".join(values or ["0"]),
        sinc=_SINC * ("sinc_(" in body),
        body=body,
    )
