package writer

import (
	"context"
	"slices"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// forecast is what is known about a write before it is sent.
type forecast struct {
	op      write
	inUse   use
	loss    loss
	changes mutation
	// findings must pass the gate.
	findings []verdict.Finding
}

// rewrite writes an object as it was seen. Up to two more writes follow: for a relabel that had to wait until the first
// showed the stored version, and to remove the managedFields entry that the server gives us for its defaults.
func (w *Writer) rewrite(ctx context.Context, task *Task, seen observed, predict bool) (Result, error) {
	task.wasStale = false
	result, written, err := w.writeOnce(ctx, task, seen, predict)
	if err != nil || result.Outcome != Rewritten {
		return result, err
	}
	if task.inDoubt {
		task.wasStale = true
		result.Relabelled = true
		result.Notes = slices.DeleteFunc(result.Notes, func(note Note) bool { return note.Reason == ReasonOldVersionInUse })
	}
	for range 2 {
		needsAnother := task.inDoubt || slices.ContainsFunc(written.Owners(), w.isOurs)
		if !needsAnother || w.Halted() != nil {
			break
		}
		var further Result
		further, written, err = w.writeOnce(ctx, task, written, predict)
		if err != nil || further.Outcome == Failed {
			return further, err
		}
		result.ResourceVersion = further.ResourceVersion
	}
	return result, nil
}

// writeOnce foresees what a write would do, passes the gate, saves what would be lost, and writes.
func (w *Writer) writeOnce(ctx context.Context, task *Task, seen observed, predict bool) (_ Result, written observed, err error) {
	object := w.viewsOf(seen)
	plan, err := w.foresee(ctx, task, object, predict)
	if err != nil {
		return Result{}, observed{}, err
	}
	if failure, refused := w.refuse(plan.findings...); refused {
		if failure.Notes[0].Reason == ReasonWouldMutate {
			w.tryStatus(ctx, seen)
		}
		return failure, observed{}, nil
	}
	originals := plan.loss.originals
	if len(plan.changes.content) > 0 {
		originals = append(originals, object.asWritten()...)
	}
	if err := w.save(ctx, task, seen.ResourceVersion(), originals); err != nil {
		return Result{}, observed{}, err
	}
	if notes := w.notes(task, plan); len(notes) > 0 {
		task.notes = notes
	}
	if w.DryRun {
		return w.result(task, plan, seen, seen), seen, nil
	}

	written, plan.changes, err = w.commit(ctx, task, object, plan, predict)
	if err != nil {
		return Result{}, observed{}, err
	}
	return w.result(task, plan, seen, written), written, nil
}

// result is Current if the write left the resourceVersion as it was: the server does not store the same bytes again.
func (w *Writer) result(task *Task, plan forecast, seen, written observed) Result {
	result := Result{
		Outcome:         Rewritten,
		Relabelled:      plan.op.relabels(),
		ResourceVersion: written.ResourceVersion(),
		Notes:           w.notes(task, plan),
	}
	if written.ResourceVersion() == seen.ResourceVersion() {
		result.Outcome = Current
	}
	return result
}

// foresee changes nothing. It makes only the requests that a mutator, a webhook or a differing schema calls for.
func (w *Writer) foresee(ctx context.Context, task *Task, object *views, predict bool) (plan forecast, err error) {
	seen := object.seen
	plan.loss, err = w.findLoss(ctx, object)
	if err != nil {
		return forecast{}, err
	}
	plan.findings = w.lossFindings(plan.loss)
	if _, refused := w.refuse(plan.findings...); refused {
		return plan, nil
	}
	relabel, err := w.planRelabel(ctx, task, object)
	if err != nil || len(relabel.obstacles) > 0 {
		return forecast{findings: relabel.obstacles}, err
	}
	plan.inUse = relabel.inUse
	task.inDoubt = relabel.inUse.doubtful
	plan.op = write{
		object:        seen.Object,
		through:       w.endpoint(seen.Object),
		managedFields: relabel.entries,
		moved:         relabel.moved,
		whole:         seen.content != nil,
	}
	if !predict && !w.relabelMayFail(plan.op) && !isLargeRelabel(plan.op, seen) {
		return plan, nil
	}

	trial := plan.op
	trial.dryRun = true
	if !w.DryRun {
		w.Flow.Charge()
	}
	predicted, changes, err := w.sendAndCompare(ctx, task, trial, seen)
	plan.changes = changes
	plan.findings = slices.Concat(plan.findings, changes.findings(), w.sizeFindings(trial, seen, predicted))
	return plan, err
}

// commit makes the real write, and returns what admission did to it.
func (w *Writer) commit(ctx context.Context, task *Task, object *views, plan forecast, predict bool) (observed, mutation, error) {
	if predict {
		judged := w.firstWrite.await(ctx)
		defer judged()
	}
	// After a halt, the only write is the one that puts erased managedFields back.
	if err := w.Halted(); err != nil && task.erased == nil {
		return observed{}, mutation{}, err
	}
	if isLargeRelabel(plan.op, object.seen) && task.erased == nil {
		op, err := w.storeBeforeRelabel(ctx, plan.op)
		if err != nil {
			return observed{}, mutation{}, err
		}
		plan.op = op
	}
	written, changes, err := w.sendAndCompare(ctx, task, plan.op, object.seen)
	foreseenAndSaved := len(plan.changes.content) > 0
	if len(changes.content) > 0 && !foreseenAndSaved {
		w.unforeseen(ctx, task, object, changes)
	}
	return written, changes, err
}

func (w *Writer) sendAndCompare(ctx context.Context, task *Task, op write, seen observed) (observed, mutation, error) {
	reply, err := w.send(ctx, op)
	if err != nil {
		return observed{}, mutation{}, err
	}
	if err := w.checkOwnersKept(ctx, task, op, seen, reply); err != nil {
		return observed{}, mutation{}, err
	}
	changes, err := w.changedByAdmission(ctx, op, seen, reply)
	if err == nil {
		w.suspicion.learn(seen, changes)
	}
	return reply, changes, err
}

// notes returns the findings about an object that is written.
func (w *Writer) notes(task *Task, plan forecast) (notes []Note) {
	if plan.op.relabels() && w.DryRun {
		moving := joinNames(owners(plan.op.object, w.moves))
		notes = append(notes, note(ReasonRelabelled, "managedFields would move to %s: %s", plan.op.through.Version, moving))
	}
	if plan.inUse.why != "" {
		notes = append(notes, Note{Reason: ReasonOldVersionInUse, Message: plan.inUse.why})
	}
	if names := plan.changes.names(); len(names) > 0 {
		notes = append(notes, task.noteSaved(ReasonMutated, "changed by admission: "+joinNames(names)))
	}
	if lost := w.describeLoss(plan.loss); lost != "" {
		notes = append(notes, task.noteSaved(ReasonPruned, lost))
	}
	return notes
}
