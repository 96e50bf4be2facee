/* FMI 2.0 around a surrogate model written by mlsurrogate. It has no states: outputs follow the inputs when read. */
#ifndef FMI2_OVERRIDE_FUNCTION_PREFIX
#define FMI2_FUNCTION_PREFIX ${name}_
#endif
#include "fmi2Functions.h"

#include <stdlib.h>
#include <string.h>

#include "${name}.h"

/* The standard fixes each function's parameters, and a model without states needs few of them. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

/* Value references count the inputs, then the outputs, then the flag. */
enum { INPUTS = ${macro}_INPUTS, OUTPUTS = ${macro}_OUTPUTS, FLAG = INPUTS + OUTPUTS };

static const double start[INPUTS] = {
${start}
};

typedef struct {
    double values[INPUTS + OUTPUTS];
    double jacobian[OUTPUTS * INPUTS];
    int has_outputs, has_jacobian; /* for the present inputs */
    fmi2Integer flagged, flagged_at_event;
    void (*logger)(void *, fmi2String, fmi2Status, fmi2String, fmi2String, ...);
    void *environment;
    char name[];
} Instance;

static Instance *evaluated(fmi2Component c)
{
    Instance *m = c;
    if (!m->has_outputs) m->flagged = ${name}_predict(m->values, m->values + INPUTS) != 0;
    m->has_outputs = 1;
    return m;
}

static fmi2Status refuse(fmi2Component c, const char *why)
{
    Instance *m = c;
    if (m->logger) m->logger(m->environment, m->name, fmi2Error, "logStatusError", "%s", why);
    return fmi2Error;
}

/* For a request whose only valid form is the empty one. */
static fmi2Status none(fmi2Component c, size_t count)
{
    return count ? refuse(c, "the model has no such variable") : fmi2OK;
}

static fmi2Status unsupported(fmi2Component c) { return refuse(c, "the model does not offer this function"); }

/* Life cycle */

const char *fmi2GetTypesPlatform(void) { return "default"; }
const char *fmi2GetVersion(void) { return "2.0"; }

fmi2Status fmi2Reset(fmi2Component c)
{
    Instance *m = c;
    memcpy(m->values, start, sizeof start);
    m->has_outputs = m->has_jacobian = m->flagged_at_event = 0;
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean visible, fmi2Boolean logging)
{
    Instance *m = name && guid && callbacks ? calloc(1, sizeof(Instance) + strlen(name) + 1) : NULL;
    if (!m) return NULL;
    strcpy(m->name, name);
    m->logger = callbacks->logger;
    m->environment = callbacks->componentEnvironment;
    if (strcmp(guid, "${guid}") != 0) {
        refuse(m, "modelDescription.xml belongs to another model than this binary");
        free(m);
        return NULL;
    }
    fmi2Reset(m);
    return m;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }
fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t n, const fmi2String kinds[]) { return fmi2OK; }
fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real first,
                               fmi2Boolean has_last, fmi2Real last) { return fmi2OK; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component c) { return fmi2OK; }

/* Values and derivatives */

fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference at[], size_t n, const fmi2Real values[])
{
    Instance *m = c;
    for (size_t k = 0; k < n; k++) {
        if (at[k] >= INPUTS) return refuse(c, "only inputs can be set");
        if (memcmp(m->values + at[k], values + k, sizeof(double)) != 0) m->has_outputs = m->has_jacobian = 0;
        m->values[at[k]] = values[k];
    }
    return fmi2OK;
}

fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference at[], size_t n, fmi2Real values[])
{
    for (size_t k = 0; k < n; k++) {
        if (at[k] >= FLAG) return none(c, 1);
        values[k] = (at[k] < INPUTS ? (Instance *)c : evaluated(c))->values[at[k]];
    }
    return fmi2OK;
}

fmi2Status fmi2GetInteger(fmi2Component c, const fmi2ValueReference at[], size_t n, fmi2Integer values[])
{
    for (size_t k = 0; k < n; k++) {
        if (at[k] != FLAG) return none(c, 1);
        values[k] = evaluated(c)->flagged;
    }
    return fmi2OK;
}

fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, const fmi2ValueReference outputs[], size_t n_outputs,
                                        const fmi2ValueReference inputs[], size_t n_inputs, const fmi2Real seed[],
                                        fmi2Real slopes[])
{
    Instance *m = c;
    if (!m->has_jacobian) m->flagged = ${name}_jacobian(m->values, m->values + INPUTS, m->jacobian) != 0;
    m->has_outputs = m->has_jacobian = 1;
    for (size_t i = 0; i < n_outputs; i++) {
        if (outputs[i] < INPUTS || outputs[i] >= FLAG) return refuse(c, "only real outputs have derivatives");
        slopes[i] = 0;
        for (size_t j = 0; j < n_inputs; j++) {
            if (inputs[j] >= INPUTS) return refuse(c, "derivatives are taken along inputs");
            /* An infinite slope must stay out of the directions that leave its input alone. */
            if (seed[j] != 0) slopes[i] += m->jacobian[(outputs[i] - INPUTS) * INPUTS + inputs[j]] * seed[j];
        }
    }
    return fmi2OK;
}

fmi2Status fmi2GetBoolean(fmi2Component c, const fmi2ValueReference at[], size_t n, fmi2Boolean values[])
{ return none(c, n); }
fmi2Status fmi2GetString(fmi2Component c, const fmi2ValueReference at[], size_t n, fmi2String values[])
{ return none(c, n); }
fmi2Status fmi2SetInteger(fmi2Component c, const fmi2ValueReference at[], size_t n, const fmi2Integer values[])
{ return none(c, n); }
fmi2Status fmi2SetBoolean(fmi2Component c, const fmi2ValueReference at[], size_t n, const fmi2Boolean values[])
{ return none(c, n); }
fmi2Status fmi2SetString(fmi2Component c, const fmi2ValueReference at[], size_t n, const fmi2String values[])
{ return none(c, n); }

/* Model exchange. The flag is discrete, so a step in which it changes ends in an event. */

fmi2Status fmi2NewDiscreteStates(fmi2Component c, fmi2EventInfo *info)
{
    Instance *m = evaluated(c);
    m->flagged_at_event = m->flagged;
    memset(info, 0, sizeof *info);
    return fmi2OK;
}

fmi2Status fmi2CompletedIntegratorStep(fmi2Component c, fmi2Boolean final, fmi2Boolean *event, fmi2Boolean *terminate)
{
    Instance *m = evaluated(c);
    *event = m->flagged != m->flagged_at_event;
    *terminate = 0;
    return fmi2OK;
}

fmi2Status fmi2EnterEventMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2EnterContinuousTimeMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2SetTime(fmi2Component c, fmi2Real time) { return fmi2OK; }
fmi2Status fmi2SetContinuousStates(fmi2Component c, const fmi2Real x[], size_t n) { return none(c, n); }
fmi2Status fmi2GetContinuousStates(fmi2Component c, fmi2Real x[], size_t n) { return none(c, n); }
fmi2Status fmi2GetNominalsOfContinuousStates(fmi2Component c, fmi2Real x[], size_t n) { return none(c, n); }
fmi2Status fmi2GetDerivatives(fmi2Component c, fmi2Real x[], size_t n) { return none(c, n); }
fmi2Status fmi2GetEventIndicators(fmi2Component c, fmi2Real x[], size_t n) { return none(c, n); }

/* Co-simulation. A step never fails or pends, so there is no status to ask for. */

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean final) { return fmi2OK; }
fmi2Status fmi2GetStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Status *value) { return fmi2Discard; }
fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Real *value) { return fmi2Discard; }
fmi2Status fmi2GetIntegerStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Integer *value) { return fmi2Discard; }
fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Boolean *value) { return fmi2Discard; }
fmi2Status fmi2GetStringStatus(fmi2Component c, const fmi2StatusKind kind, fmi2String *value) { return fmi2Discard; }

/* What the description does not offer must exist all the same. */

fmi2Status fmi2CancelStep(fmi2Component c) { return unsupported(c); }
fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *state) { return unsupported(c); }
fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate state) { return unsupported(c); }
fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *state) { return unsupported(c); }
fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate state, size_t *size) { return unsupported(c); }
fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[], size_t size)
{ return unsupported(c); }
fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *state)
{ return unsupported(c); }
fmi2Status fmi2SetRealInputDerivatives(fmi2Component c, const fmi2ValueReference at[], size_t n,
                                       const fmi2Integer orders[], const fmi2Real values[]) { return unsupported(c); }
fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c, const fmi2ValueReference at[], size_t n,
                                        const fmi2Integer orders[], fmi2Real values[]) { return unsupported(c); }
