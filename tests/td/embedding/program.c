/* A program that owns `main`, and starts Python only to make its agent. */
#include <Python.h>
#include <fastrl.h>

int main(void) {
    Py_Initialize();
    PyObject *names = PyModule_GetDict(PyImport_AddModule("__main__"));
    const char *setup = "import fastrl\n"
                        "agent = fastrl.QLearning(n_states=1, n_actions=3, alpha=0.5, seed=0)\n"
                        "address = agent.address";
    if (PyRun_SimpleString(setup)) return 1;
    const fastrl_learner *agent = PyLong_AsVoidPtr(PyDict_GetItemString(names, "address"));

    Py_BEGIN_ALLOW_THREADS
    for (int step = 0; step < 100000; step++) {
        int action = fastrl_act(agent, 0);
        if (fastrl_observe(agent, 0, action, 10 * action, 0, 1, 0)) return 2;
    }
    Py_END_ALLOW_THREADS

    return PyRun_SimpleString("print(agent.steps, *agent.q[0], flush=True)") != 0;
}
