def reference(a, b):
    return a.double() @ b.double().T
